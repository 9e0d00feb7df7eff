#pragma once

#include <map>

#include "engine/recipe.h"
#include "formats/safetensors.h"
#include "text/tokenizer.h"

// The tensors of --inputs.
namespace mutoscope {

using Inputs = std::map<std::string, StoredTensor>;

// None for an empty path. Refuses any tensor that is not `known`.
Inputs read_inputs(const std::string& path, const std::vector<std::string>& known);
// Checks a tensor that a user gives, where a size of -1 is free, and returns a view.
Tensor checked_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape);
// The same for one with a batch axis of 1 in front, which the view lacks.
Tensor given_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape);

}  // namespace mutoscope
