#include "api/adapter_tools.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "adapters/known_family.h"
#include "adapters/layer_limit.h"
#include "adapters/writer.h"
#include "core/nearest.h"
#include "core/text.h"
#include "families/registry.h"
#include "model_files/lora_labels.h"
#include "model_files/lora_target.h"
#include "model_files/tool_model.h"
#include "mutoscope/error.h"

namespace mutoscope {

using nlohmann::ordered_json;

namespace {

std::string_view name_or_nothing(const TensorNames* family) { return family == nullptr ? "" : family->name; }

}  // namespace

KnownNames known_names() { return tensor_names_of(all_families()); }

std::optional<BaseModel> open_base_model(const std::string& path, std::string_view qkv_order) {
  return open_base_model(path, all_families(), qkv_order);
}

int64_t checked_rank(std::optional<int64_t> rank) {
  if (rank && *rank < 1) throw InputError(concat("--rank is ", *rank, ", but must be at least 1"));
  return rank.value_or(kAnyRank);
}

DType save_dtype_named(const std::string& name) {
  const std::map<std::string, DType> types{{"float32", DType::f32}, {"fp32", DType::f32},      {"float16", DType::f16},
                                           {"fp16", DType::f16},    {"bfloat16", DType::bf16}, {"bf16", DType::bf16}};
  if (const auto type = types.find(ascii_lowercase(name)); type != types.end()) return type->second;
  throw InputError(concat("--save_dtype ", quote(name), " is unknown", did_you_mean(name, {"fp32", "fp16", "bf16"}),
                          "Use float32, fp32, float16, fp16, bfloat16 or bf16"));
}

std::vector<WeightedAdapter> read_weighted(const std::vector<Lora>& loras, const std::optional<BaseModel>& model,
                                           const std::stop_token& stop) {
  if (loras.empty()) throw InputError("no LoRA is given. Name at least one file");
  const Checkpoint* transformer = model ? &model->networks.at(0).checkpoint : nullptr;
  std::vector<WeightedAdapter> adapters;
  for (const Lora& lora : loras) {
    if (lora.strengths.size() > 1)
      throw InputError(lora.path + ": a strength for each step means something only to `generate`. Give one");
    const double strength = lora.strengths.at(0);
    if (!(std::abs(strength) <= 1e30))
      throw InputError(concat(lora.path, ": the strength ", strength, " is not a finite number"));
    adapters.push_back(
        {limited(read_adapter(lora.path, {.stop = stop}), {lora.blocks, lora.layers}, known_names(), transformer),
         static_cast<float>(strength), aim_of(lora.experts)});
  }
  return adapters;
}

std::string target_of(const AdapterFile& adapter) { return LoraTarget::of(adapter, all_families()).text(); }

ordered_json describe_adapter(const AdapterFile& adapter) {
  std::map<std::string, int64_t> kinds;
  std::set<int64_t> ranks;
  std::set<float> scales;
  std::set<std::string> types;
  ordered_json layers = ordered_json::array();
  for (const auto& [path, leaf, style, delta] : adapter.changes) {
    const int64_t rank = std::max(delta.first.rank(), delta.second.rank());
    ++kinds[std::string(delta.kind_name())];
    if (rank > 0) ranks.insert(rank);
    if (delta.is_product()) scales.insert(delta.scale);
    types.emplace(name_of((delta.first.up ? delta.first.up : delta.first.down).dtype()));
    layers.push_back({{"path", path},
                      {"network", name_of(style.network)},
                      {"tensor", ending_of(leaf).substr(1)},
                      {"kind", delta.kind_name()},
                      {"shape", delta.shape()},
                      {"rank", rank},
                      {"scale", delta.scale}});
  }
  const TensorNames* family = family_of(adapter, known_names());
  return {{"file", adapter.name},
          {"dialect", Dialect::of(adapter).name},
          {"family", name_or_nothing(family)},
          {"model", target_of(adapter)},
          {"blocks", blocks_changed_by(adapter, family)},
          {"bytes", adapter.source.contents().size()},
          {"kinds", kinds},
          {"ranks", ranks},
          {"scales", scales},
          {"types", types},
          {"unknown_keys", adapter.unknown_keys},
          {"skipped_keys", adapter.skipped_keys},
          {"metadata", adapter.metadata},
          {"layers", layers}};
}

ordered_json describe_match(const AdapterFile& adapter, const ModelMatcher& matcher, const ModelMatch& match,
                            bool allow_unmatched) {
  std::set<std::string> weights;
  ordered_json networks = ordered_json::object();
  for (const auto& [kind, own] : match.networks) {
    networks[std::string(name_of(kind))] = own.patches.size();
    for (const auto& [tensor, patches] : own.patches) weights.insert(tensor);
  }
  return {{"ok", match.unmatched.empty() || allow_unmatched},
          {"file", adapter.name},
          {"family", name_or_nothing(matcher.family())},
          {"model", target_of(adapter)},
          {"networks", networks},
          {"weights", weights},
          {"unmatched", match.unmatched},
          {"skipped", match.skipped}};
}

}  // namespace mutoscope
