#pragma once

#include <optional>
#include <string>

#include "adapters/base_model.h"
#include "model_files/family.h"

namespace mutoscope {

// Opens the LoRA tools' -m, and finds the networks in it by the same code as `generate`. It is a path or the name of
// a built-in model. Nothing if it is empty.
std::optional<BaseModel> open_base_model(const std::string& path, Families families);

}  // namespace mutoscope
