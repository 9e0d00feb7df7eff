#pragma once

#include <map>

#include "engine/recipe.h"
#include "formats/safetensors.h"
#include "text/tokenizer.h"

// These functions read and check the tensors of --inputs.
namespace mutoscope {

using Inputs = std::map<std::string, StoredTensor>;

// An empty path gives no tensors. A tensor whose name is not in `known` is refused.
Inputs read_inputs(const std::string& path, const std::vector<std::string>& known);
// The user's tensor is checked against `shape`, where -1 means any size. The result is a view.
Tensor checked_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape);
// `given_tensor` does the same for a tensor with a leading batch axis of 1, which the view drops.
Tensor given_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape);

}  // namespace mutoscope
