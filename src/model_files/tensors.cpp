#include "model_files/tensors.h"

#include <utility>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope::parts {
namespace {

// The result is empty if a rule drops the tensor.
std::string renamed(const std::string& name, const std::vector<Rule>& rules) {
  std::string dotted = "." + name + ".";
  for (const auto& [from, to] : rules) {
    const bool anchored = from.starts_with('^');
    const std::string wanted = "." + from.substr(anchored ? 1 : 0) + ".";
    const size_t at = dotted.find(wanted);
    if (at == std::string::npos || (anchored && at > 0)) continue;
    if (to.empty()) return "";
    dotted.replace(at + 1, wanted.size() - 2, to);
  }
  return dotted.substr(1, dotted.size() - 2);
}

}  // namespace

void rename(Checkpoint& checkpoint, const std::vector<Rule>& rules) {
  for (const auto& [name, tensor] : std::exchange(checkpoint.tensors, {})) {
    if (const std::string result = renamed(name, rules); !result.empty()) add_tensor(checkpoint, result, tensor);
  }
}

void add_tensor(Checkpoint& checkpoint, const std::string& name, const StoredTensor& tensor) {
  if (checkpoint.tensors.emplace(name, tensor).second) return;
  throw InputError(
      concat(checkpoint.name, ": holds ", quote(name), " under two names. Use a file with one model in it"));
}

bool has(const Checkpoint& checkpoint, const std::string& path) {
  const auto next = checkpoint.tensors.lower_bound(path + ".");
  return checkpoint.tensors.contains(path) || (next != checkpoint.tensors.end() && next->first.starts_with(path + "."));
}

int64_t count_of(const Checkpoint& checkpoint, const std::string& path) {
  int64_t count = 0;
  while (has(checkpoint, concat(path, ".", count))) ++count;
  return count;
}

int64_t length_of(const Checkpoint& checkpoint, const std::string& name, size_t axis) {
  constexpr int64_t kLargest = int64_t{1} << 30;
  const auto found = checkpoint.tensors.find(name);
  if (found == checkpoint.tensors.end()) {
    throw InputError(concat(checkpoint.name, ": the tensor ", quote(name),
                            " is missing. The file is one shard of several, or of a model that is not supported"));
  }
  const Shape& shape = found->second.shape;
  if (axis >= shape.size() || shape[axis] < 1 || shape[axis] > kLargest) {
    throw InputError(concat(checkpoint.name, ": ", quote(name), " can't have the shape ", to_string(shape),
                            ". The file is damaged, or of a model that is not supported"));
  }
  return shape[axis];
}

}  // namespace mutoscope::parts
