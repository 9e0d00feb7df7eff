#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoint.h"

// These functions rename a checkpoint's tensors, and read sizes from their shapes.
namespace mutoscope::parts {

// A Rule matches whole dot-separated segments of a name. With ^ in front, `from` matches only at the start. An empty
// `to` drops the tensor.
struct Rule {
  std::string from;
  std::string to;
};

// Each rule is applied once, to the result of the rules before it.
void rename(Checkpoint& checkpoint, const std::vector<Rule>& rules);
// A name that is already taken is refused.
void add_tensor(Checkpoint& checkpoint, const std::string& name, const StoredTensor& tensor);

// The result is true if a tensor is named `path` or lies under it.
bool has(const Checkpoint& checkpoint, const std::string& path);
// The result counts PATH.0, PATH.1 and so on.
int64_t count_of(const Checkpoint& checkpoint, const std::string& path);
// The result is positive. A checkpoint that lacks the tensor or the axis is refused.
int64_t length_of(const Checkpoint& checkpoint, const std::string& name, size_t axis);

}  // namespace mutoscope::parts
