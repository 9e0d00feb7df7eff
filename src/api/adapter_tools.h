#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>

#include "adapters/tools.h"
#include "model_files/tool_model.h"
#include "mutoscope/adapter.h"

// The command line and the Python package share these helpers for the LoRA tools.
namespace mutoscope {

// These two functions cover all of the families.
KnownNames known_names();
std::optional<BaseModel> open_base_model(const std::string& path, std::string_view qkv_order = "auto");

// The result is kAnyRank if `rank` is unset.
int64_t checked_rank(std::optional<int64_t> rank);
DType save_dtype_named(const std::string& name);

// The tools take each LoRA with its one strength, and without the layers that its limits leave out.
std::vector<WeightedAdapter> read_weighted(const std::vector<Lora>& loras, const std::optional<BaseModel>& model,
                                           const std::stop_token& stop);

// The result names the model that the LoRA is for.
std::string target_of(const AdapterFile& adapter);

// These functions build the objects that `lora inspect --json` and `lora check --json` print.
nlohmann::ordered_json describe_adapter(const AdapterFile& adapter);
nlohmann::ordered_json describe_match(const AdapterFile& adapter, const ModelMatcher& matcher, const ModelMatch& match,
                                      bool allow_unmatched);

}  // namespace mutoscope
