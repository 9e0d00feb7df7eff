#include "formats/torch_file.h"

#include <algorithm>
#include <cstring>

#include "core/text.h"
#include "formats/pickle.h"
#include "formats/zip.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

using Kind = Pickle::Kind;
using Value = Pickle::Value;

constexpr std::string_view kOldMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
constexpr std::string_view kWrapper = "_fsdp_wrapped_module.";
constexpr int64_t kLongestPickle = 100'000'000;
constexpr size_t kLongestPickledName = 1024;
constexpr size_t kMostTensors = 1 << 17;
constexpr size_t kMostTorchAxes = 16;
// Views can make a small file stand for any amount of data, all of which someone would then copy or check.
constexpr int64_t kMostUsesOfAByte = 64;
constexpr int64_t kAlwaysAllowedBytes = int64_t{16} << 20;

// In order of preference.
constexpr auto kStateDictKeys =
    std::to_array<std::string_view>({"generator_ema", "generator", "generator_lora", "state_dict", "model", "module"});

// The later form takes its type as an argument, and the earlier from its storage's class.
constexpr std::string_view kTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kTypedTensor = "torch._utils._rebuild_tensor_v3";
constexpr std::string_view kParameter = "torch._utils._rebuild_parameter";
constexpr std::string_view kParameterWithState = "torch._utils._rebuild_parameter_with_state";

struct Type {
  DType dtype;
  std::string_view name;
  std::string_view storage;
};

constexpr auto kTypes = std::to_array<Type>({
    {DType::f32, "torch.float32", "torch.FloatStorage"},
    {DType::f16, "torch.float16", "torch.HalfStorage"},
    {DType::bf16, "torch.bfloat16", "torch.BFloat16Storage"},
    {DType::f64, "torch.float64", "torch.DoubleStorage"},
    {DType::i8, "torch.int8", "torch.CharStorage"},
    {DType::i16, "torch.int16", "torch.ShortStorage"},
    {DType::i32, "torch.int32", "torch.IntStorage"},
    {DType::i64, "torch.int64", "torch.LongStorage"},
    {DType::u8, "torch.uint8", "torch.ByteStorage"},
    {DType::boolean, "torch.bool", "torch.BoolStorage"},
    {DType::f8_e4m3, "torch.float8_e4m3fn"},
    {DType::f8_e5m2, "torch.float8_e5m2"},
    {DType::f8_e8m0, "torch.float8_e8m0fnu"},
    {DType::u16, "torch.uint16"},
    {DType::u32, "torch.uint32"},
    {DType::u64, "torch.uint64"},
});

std::optional<DType> type_named(std::string_view name) {
  for (const Type& type : kTypes) {
    if (!name.empty() && (name == type.name || name == type.storage)) return type.dtype;
  }
  return std::nullopt;
}

bool makes_a_tensor(std::string_view name) {
  return name == kTensor || name == kTypedTensor || name == kParameter || name == kParameterWithState;
}

bool is_allowed(std::string_view name) {
  return makes_a_tensor(name) || type_named(name) || name == "torch.storage.UntypedStorage" || name == "torch.Size";
}

bool is_tensor(const Value* value) { return value->kind == Kind::call && makes_a_tensor(value->items[0]->text); }

bool holds_tensors(const Value& value) {
  for (size_t i = 1; value.kind == Kind::dictionary && i < value.items.size(); i += 2) {
    if (is_tensor(value.items[i])) return true;
  }
  return false;
}

const Value* state_dict_in(const Value& root, const File& file) {
  if (holds_tensors(root)) return &root;
  const size_t count = root.kind == Kind::dictionary ? root.items.size() : 0;
  std::string known;
  for (const std::string_view key : kStateDictKeys) {
    // Of equal keys, the last counts.
    const Value* found = nullptr;
    for (size_t i = 0; i < count; i += 2) found = root.items[i]->text == key ? root.items[i + 1] : found;
    if (found != nullptr && holds_tensors(*found)) return found;
    known += concat(known.empty() ? "" : ", ", key);
  }
  file.refuse(concat("is a torch pickle with no state dict in it: it has no named tensors at its top level, nor under ",
                     known, count > 0 ? concat(". Its first key is ", quote(root.items[0]->text)) : "",
                     ". Save the state dict alone"));
}

std::string without_wrappers(std::string name) {
  for (size_t at = name.find(kWrapper); at != std::string::npos; at = name.find(kWrapper, at))
    name.erase(at, kWrapper.size());
  return name;
}

// A tensor as the pickle has it. Offsets and strides count elements.
struct View {
  bool is_contiguous() const {
    int64_t expected = 1;
    for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis]) {
      if (shape[axis] != 1 && strides[axis] != expected) return false;
    }
    return true;
  }

  std::string_view storage;
  DType dtype;
  int64_t offset;
  Shape shape;
  Shape strides;
};

void gather(const View& view, const std::byte* from, std::byte* to) {
  const int64_t width = size_of(view.dtype);
  Shape index(view.shape.size());
  int64_t at = view.offset;
  for (int64_t left = element_count(view.shape); left > 0; --left, to += width) {
    std::memcpy(to, from + at * width, width);
    for (size_t axis = index.size(); axis-- > 0;) {
      if (++index[axis] < view.shape[axis]) {
        at += view.strides[axis];
        break;
      }
      at -= (view.shape[axis] - 1) * view.strides[axis];
      index[axis] = 0;
    }
  }
}

class TorchReader {
 public:
  explicit TorchReader(const File& file)
      : file_(file),
        zip_(file),
        memory_left_(available_memory() / 2),
        bytes_left_(kAlwaysAllowedBytes + kMostUsesOfAByte * std::ssize(file.contents())) {
    // Everything lies in one folder, named after the file as it was first saved.
    for (const auto& [name, entry] : zip_.entries()) {
      if (name.ends_with("/data.pkl") && std::ranges::count(name, '/') == 1)
        folder_ = name.substr(0, name.find('/') + 1);
    }
    if (folder_.empty()) file.refuse("is a zip archive, but not one that torch.save wrote. Unpack it");
    const std::string order = folder_ + "byteorder";
    if (zip_.entries().contains(order) && zip_.open(order, kLongestPickledName).contents() != "little")
      file.refuse("was saved on a big-endian machine. Load and save it again with torch");
  }

  std::map<std::string, StoredTensor> read() {
    const Zip::Part description = zip_.open(folder_ + "data.pkl", kLongestPickle);
    const Pickle pickle(description.contents(), file_, is_allowed);
    const std::vector<const Value*>& items = state_dict_in(pickle.root(), file_)->items;
    std::map<std::string, StoredTensor> tensors;
    for (size_t i = 0; i < items.size(); i += 2) {
      if (!is_tensor(items[i + 1])) continue;
      if (items[i]->kind != Kind::text || items[i]->text.size() > kLongestPickledName)
        file_.refuse("has a tensor whose key is no name. Save a state dict");
      if (tensors.size() == kMostTensors)
        file_.refuse(concat("has over ", kMostTensors, " tensors. Save it in shards"));
      name_ = without_wrappers(std::string(items[i]->text));
      if (!tensors.emplace(name_, locate(view_of(*items[i + 1]))).second)
        file_.refuse(concat("has two tensors named ", quote(name_), ". Save the state dict of one model"));
    }
    description.file.finish_reading(description.offset, description.size);
    return tensors;
  }

 private:
  void expect(bool holds, std::string_view fault = "is not described as torch would") const {
    if (!holds) file_.refuse(concat("is damaged: ", quote(name_), " ", fault, ". Download it again"));
  }

  const Value& item(const Value& sequence, size_t index, Kind kind) const {
    expect(index < sequence.items.size() && sequence.items[index]->kind == kind);
    return *sequence.items[index];
  }

  int64_t size_at(const Value& sequence, size_t index) const {
    const int64_t size = item(sequence, index, Kind::integer).integer;
    expect(size >= 0, "has a negative size, stride or offset");
    return size;
  }

  Shape sizes_at(const Value& sequence, size_t index) const {
    const Value& list = item(sequence, index, Kind::sequence);
    expect(list.items.size() <= kMostTorchAxes, "has too many axes");
    Shape sizes(list.items.size());
    for (size_t axis = 0; axis < sizes.size(); ++axis) sizes[axis] = size_at(list, axis);
    return sizes;
  }

  View view_of(const Value& value) const {
    const bool is_parameter = value.items[0]->text.starts_with(kParameter);
    const Value& call = is_parameter ? item(*value.items[1], 0, Kind::call) : value;
    const bool typed = call.items[0]->text == kTypedTensor;
    expect(typed || call.items[0]->text == kTensor);
    // Storage, offset, shape, strides, two for autograd, perhaps the type, and perhaps flags.
    const Value& arguments = *call.items[1];
    // "storage", class, key, device, length.
    const Value& storage = item(item(arguments, 0, Kind::reference), 0, Kind::sequence);
    const std::optional<DType> dtype =
        type_named((typed ? item(arguments, 6, Kind::name) : item(storage, 1, Kind::name)).text);
    expect(dtype.has_value());
    if (const size_t flags = typed ? 7 : 6; flags < arguments.items.size() && !arguments.items[flags]->items.empty())
      file_.refuse(concat(quote(name_), " is a negated or conjugated view. Clone it, and save the file again"));
    View view{item(storage, 2, Kind::text).text, *dtype, size_at(arguments, 1), sizes_at(arguments, 2),
              sizes_at(arguments, 3)};
    expect(view.shape.size() == view.strides.size() && view.storage.size() <= kLongestPickledName);
    return view;
  }

  const Zip::Part& open_storage(std::string_view key) {
    const std::string name = concat(folder_, "data/", key);
    if (const auto known = storages_.find(name); known != storages_.end()) return known->second;
    const Zip::Part& part = storages_.emplace(name, zip_.open(name, memory_left_)).first->second;
    if (part.file.contents().data() != file_.contents().data()) {
      memory_left_ -= static_cast<int64_t>(part.size);
      bytes_left_ += static_cast<int64_t>(part.size);
    }
    return part;
  }

  StoredTensor locate(const View& view) {
    const int64_t width = size_of(view.dtype);
    // Axes of size 0 are left out of the product, so that the strides of an empty tensor fit too.
    int64_t extent = width;
    int64_t last = view.offset;
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      const int64_t size = std::max<int64_t>(view.shape[axis], 1);
      int64_t reach = 0;
      expect(!__builtin_mul_overflow(extent, size, &extent) &&
                 !__builtin_mul_overflow(size - 1, view.strides[axis], &reach) &&
                 !__builtin_add_overflow(last, reach, &last),
             "has a shape that overflows 64 bits");
    }
    if (element_count(view.shape) == 0) return {file_, view.shape, view.dtype, 0};

    const Zip::Part& storage = open_storage(view.storage);
    expect(last < static_cast<int64_t>(storage.size) / width, "reaches past the end of its data");
    if (extent > bytes_left_) {
      file_.refuse(concat("has tensors that repeat its data over ", kMostUsesOfAByte, " times, such as ", quote(name_),
                          ". Make them contiguous, and save the file again"));
    }
    bytes_left_ -= extent;
    if (view.is_contiguous()) return {storage.file, view.shape, view.dtype, storage.offset + view.offset * width};

    if (extent > memory_left_) {
      file_.refuse(concat("has too many tensors that are not contiguous to copy them into memory, such as ",
                          quote(name_), ". Make them contiguous, and save the file again"));
    }
    memory_left_ -= extent;
    const File copy = File::filled(file_.name(), extent,
                                   [&](std::byte* to) { gather(view, storage.file.share(storage.offset).get(), to); });
    storage.file.finish_reading(storage.offset, storage.size);
    return {copy, view.shape, view.dtype, 0};
  }

  const File& file_;
  Zip zip_;
  std::string folder_;
  std::map<std::string, Zip::Part> storages_;
  int64_t memory_left_;  // for copies
  int64_t bytes_left_;   // for all tensors together
  std::string name_;     // of the tensor that is being read
};

bool is_old_format(const File& file) {
  return file.contents().starts_with('\x80') && file.contents().substr(0, 32).find(kOldMagic) != std::string::npos;
}

}  // namespace

bool is_torch_file(const File& file) { return Zip::starts(file) || is_old_format(file); }

std::map<std::string, StoredTensor> read_torch_file(const File& file) {
  if (is_old_format(file)) {
    file.refuse(
        "is in the format that torch wrote before 1.6, which is not a zip archive and is not supported. Load and save "
        "it again with torch, or use a safetensors version of it");
  }
  return TorchReader(file).read();
}

}  // namespace mutoscope
