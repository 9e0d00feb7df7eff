#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/file.h"

namespace mutoscope {

// What a Python pickle describes. Nothing is imported or called: a call is only noted, with its arguments. Values refer
// to each other and are never copied, so sharing and cycles cost nothing, and the reader bounds its own walk.
class Pickle {
 public:
  enum class Kind : uint8_t {
    other,  // None, floats, bytes and the like, whose values no one needs
    integer,
    text,
    sequence,    // a tuple, list or set
    dictionary,  // the items are keys and values in turn
    name,        // of a class or function, as "module.name"
    call,        // the items are the name and the arguments
    reference,   // to something outside the pickle, which the one item identifies
  };

  struct Value {
    Kind kind = Kind::other;
    int64_t integer = 0;
    std::string_view text;
    std::vector<const Value*> items;
  };

  // `bytes` must outlive this. A name that is neither a plain container's nor `allowed` is refused.
  Pickle(std::string_view bytes, const File& source, bool (*allowed)(std::string_view name));
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Value& root() const { return *root_; }

 private:
  class Reader;

  std::deque<Value> values_;
  std::set<std::string> names_;
  const Value* root_;
};

}  // namespace mutoscope
