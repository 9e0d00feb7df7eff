#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoint.h"

// Renaming a checkpoint's tensors, and reading sizes off them.
namespace mutoscope::parts {

// Whole parts of a name, between dots. With ^ in front, `from` counts only at the start. An empty `to` drops the
// tensor.
struct Rule {
  std::string from;
  std::string to;
};

// Each rule is applied once, to what the ones before it have left.
void rename(Checkpoint& checkpoint, const std::vector<Rule>& rules);
// Refuses a name that is taken.
void add_tensor(Checkpoint& checkpoint, const std::string& name, const StoredTensor& tensor);

// Whether there is a tensor of this name, or any under it.
bool has(const Checkpoint& checkpoint, const std::string& path);
// How many of PATH.0, PATH.1 and so on there are.
int64_t count_of(const Checkpoint& checkpoint, const std::string& path);
// It is positive. Refuses a checkpoint that lacks the tensor or the axis.
int64_t length_of(const Checkpoint& checkpoint, const std::string& name, size_t axis);

}  // namespace mutoscope::parts
