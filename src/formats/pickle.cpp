#include "formats/pickle.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <utility>

#include "core/text.h"

namespace mutoscope {
namespace {

using Kind = Pickle::Kind;

// Each adds at most one value, so this bounds the memory as well. A tensor takes about 35.
constexpr int64_t kMostInstructions = 1 << 22;
constexpr size_t kLongestName = 256;

// Pickles spell these as calls.
constexpr auto kContainers = std::to_array<std::pair<std::string_view, Kind>>({
    {"collections.OrderedDict", Kind::dictionary},
    {"__builtin__.set", Kind::other},
    {"__builtin__.frozenset", Kind::other},
    {"__builtin__.bytes", Kind::other},
    {"_codecs.encode", Kind::other},
});

const std::pair<std::string_view, Kind>* container_named(std::string_view name) {
  const auto* found = std::ranges::find(kContainers, name, &std::pair<std::string_view, Kind>::first);
  return found == kContainers.end() ? nullptr : found;
}

// The instructions of protocols 2 to 5 that plain data needs.
enum class Op : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  bytes = 'B',
  short_bytes = 'C',
  real = 'G',
  int32 = 'J',
  uint8 = 'K',
  uint16 = 'M',
  none = 'N',
  reference = 'Q',
  call = 'R',
  old_text = 'T',
  short_old_text = 'U',
  text = 'X',
  empty_list = ']',
  append = 'a',
  set_state = 'b',
  name = 'c',
  append_many = 'e',
  get = 'h',
  long_get = 'j',
  put = 'q',
  long_put = 'r',
  set_item = 's',
  tuple = 't',
  set_items = 'u',
  empty_dictionary = '}',
  protocol = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  yes = 0x88,
  no = 0x89,
  long_integer = 0x8a,
  short_text = 0x8c,
  empty_set = 0x8f,
  add_to_set = 0x90,
  frozen_set = 0x91,
  name_from_stack = 0x93,
  put_next = 0x94,
  frame = 0x95,
};

}  // namespace

class Pickle::Reader {
 public:
  Reader(Pickle& pickle, std::string_view bytes, const File& source, bool (*allowed)(std::string_view))
      : pickle_(pickle), rest_(bytes), source_(source), allowed_(allowed) {}

  const Value* run() {
    for (int64_t count = 0; count < kMostInstructions; ++count) {
      const auto op = static_cast<Op>(number(1));
      if (op == Op::stop) return pop();
      follow(op);
    }
    source_.refuse("has a pickle that is too long for a set of weights. Save the state dict alone");
  }

 private:
  void follow(Op op) {
    switch (op) {
      case Op::stop: return;
      case Op::protocol: take(1); return;
      case Op::frame: take(8); return;
      case Op::mark: return marks_.push_back(stack_.size());

      case Op::none: return push({});
      case Op::real: return skip(8);
      case Op::bytes: return skip(number(4));
      case Op::short_bytes: return skip(number(1));
      case Op::no: return push({Kind::integer, 0});
      case Op::yes: return push({Kind::integer, 1});
      case Op::uint8: return push({Kind::integer, number(1)});
      case Op::uint16: return push({Kind::integer, number(2)});
      case Op::int32: return push_signed(4);
      case Op::long_integer: return push_signed(number(1));
      case Op::text:
      case Op::old_text: return push({.kind = Kind::text, .text = take(number(4))});
      case Op::short_text:
      case Op::short_old_text: return push({.kind = Kind::text, .text = take(number(1))});

      case Op::empty_tuple:
      case Op::empty_list:
      case Op::empty_set: return push({Kind::sequence});
      case Op::empty_dictionary: return push({Kind::dictionary});
      case Op::tuple1: return gather(Kind::sequence, 1);
      case Op::tuple2: return gather(Kind::sequence, 2);
      case Op::tuple3: return gather(Kind::sequence, 3);
      case Op::tuple:
      case Op::frozen_set: return gather(Kind::sequence, count_to_mark());
      case Op::append: return extend(Kind::sequence, 1);
      case Op::append_many:
      case Op::add_to_set: return extend(Kind::sequence, count_to_mark());
      case Op::set_item: return extend(Kind::dictionary, 2);
      case Op::set_items: return extend(Kind::dictionary, count_to_mark());

      case Op::put: return remember(number(1));
      case Op::long_put: return remember(number(4));
      case Op::put_next: return remember(std::ssize(memo_));
      case Op::get: return recall(number(1));
      case Op::long_get: return recall(number(4));

      case Op::name: {
        const std::string_view module = line();
        return push_name(module, line());
      }
      case Op::name_from_stack: {
        const std::string_view name = pop()->text;
        return push_name(pop()->text, name);
      }
      case Op::call: return note_call();
      case Op::reference: return gather(Kind::reference, 1);
      // A state dict has its layers' versions as an attribute.
      case Op::set_state: pop(); return expect(top()->kind == Kind::dictionary);
    }
    source_.refuse(concat("has a pickle with the instruction ", static_cast<int>(op),
                          ", which tensors and plain containers don't need. Save the state dict alone, or download "
                          "the file again"));
  }

  void expect(bool holds) const {
    if (!holds) source_.refuse("is damaged: its pickle is malformed. Download it again");
  }

  std::string_view take(size_t count) {
    expect(count <= rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  int64_t number(size_t width) {
    int64_t value = 0;
    std::memcpy(&value, take(width).data(), width);
    return value;
  }

  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

  void push(Value value) { stack_.push_back(&pickle_.values_.emplace_back(std::move(value))); }

  void skip(size_t count) {
    take(count);
    push({});
  }

  void push_signed(size_t width) {
    if (width > sizeof(int64_t)) return skip(width);  // a seed, perhaps, but no size
    const size_t unused = 64 - 8 * width;
    push({Kind::integer, width == 0 ? 0 : number(width) << unused >> unused});
  }

  void push_name(std::string_view module, std::string_view name) {
    const std::string whole = concat(module.substr(0, kLongestName), ".", name.substr(0, kLongestName));
    if (container_named(whole) == nullptr && !allowed_(whole)) {
      source_.refuse(concat("needs ", quote(whole),
                            " to be run, but only tensors and plain containers are read from a ",
                            "pickle. If you trust it, load it with torch and save its state dict alone"));
    }
    push({.kind = Kind::name, .text = *pickle_.names_.insert(whole).first});
  }

  void note_call() {
    const Value* arguments = pop();
    const Value* callee = pop();
    expect(callee->kind == Kind::name && arguments->kind == Kind::sequence);
    const auto* container = container_named(callee->text);
    if (container == nullptr) return push({.kind = Kind::call, .items = {callee, arguments}});
    // A dictionary's items are set after it is made.
    expect(container->second != Kind::dictionary || arguments->items.empty());
    push({container->second});
  }

  Value* top() const {
    expect(!stack_.empty());
    return stack_.back();
  }

  Value* pop() {
    Value* value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<const Value*> pop(size_t count) {
    expect(count <= stack_.size());
    std::vector<const Value*> values(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return values;
  }

  size_t count_to_mark() {
    expect(!marks_.empty() && marks_.back() <= stack_.size());
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  void gather(Kind kind, size_t count) { push({.kind = kind, .items = pop(count)}); }

  void extend(Kind kind, size_t count) {
    const std::vector<const Value*> items = pop(count);
    Value* container = top();
    expect(container->kind == kind && (kind != Kind::dictionary || count % 2 == 0));
    container->items.insert(container->items.end(), items.begin(), items.end());
  }

  void remember(int64_t key) { memo_[key] = top(); }

  void recall(int64_t key) {
    expect(memo_.contains(key));
    stack_.push_back(memo_.at(key));
  }

  Pickle& pickle_;
  std::string_view rest_;
  const File& source_;
  bool (*allowed_)(std::string_view);
  std::vector<Value*> stack_;
  std::vector<size_t> marks_;
  std::map<int64_t, Value*> memo_;
};

Pickle::Pickle(std::string_view bytes, const File& source, bool (*allowed)(std::string_view))
    : root_(Reader(*this, bytes, source, allowed).run()) {}

}  // namespace mutoscope
