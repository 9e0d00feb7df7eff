#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "adapters/tools.h"
#include "model_files/tool_model.h"
#include "mutoscope/adapter.h"

// What the command line and the Python package share in front of the LoRA tools.
namespace mutoscope {

// These two know all of the families.
KnownNames known_names();
std::optional<BaseModel> open_base_model(const std::string& path);

// kAnyRank if there is none.
int64_t checked_rank(std::optional<int64_t> rank);
DType save_dtype_named(const std::string& name);

// The objects of `lora inspect --json` and `lora check --json`.
nlohmann::ordered_json describe_adapter(const AdapterFile& adapter);
nlohmann::ordered_json describe_match(const AdapterFile& adapter, const ModelMatcher& matcher, const ModelMatch& match,
                                      bool allow_unmatched);

}  // namespace mutoscope
