#pragma once

#include <optional>
#include <string>

#include "adapters/base_model.h"
#include "model_files/family.h"

namespace mutoscope {

// `path` is the LoRA tools' -m, which is a path or the name of a built-in model. Its networks are found by the same
// code as in `generate`. The result is nullopt if `path` is empty.
std::optional<BaseModel> open_base_model(const std::string& path, Families families, std::string_view qkv_order);

}  // namespace mutoscope
