#include "pipelines/adapter_tools.h"

#include <nlohmann/json.hpp>
#include <set>

#include "adapters/writer.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "pipelines/demo.h"

namespace mutoscope {

using nlohmann::ordered_json;

std::optional<BaseModel> open_base_model(const std::string& path) {
  if (path.empty()) return std::nullopt;
  const std::optional<Folder> demo = built_in_model(path);
  return demo ? BaseModel::open(*demo) : BaseModel::open(path);
}

int64_t checked_rank(std::optional<int64_t> rank) {
  if (rank && *rank < 1) throw InputError(concat("--rank is ", *rank, ", but must be at least 1"));
  return rank.value_or(kAnyRank);
}

DType save_dtype_named(const std::string& name) {
  const std::map<std::string, DType> types{{"float32", DType::f32}, {"fp32", DType::f32},      {"float16", DType::f16},
                                           {"fp16", DType::f16},    {"bfloat16", DType::bf16}, {"bf16", DType::bf16}};
  if (const auto type = types.find(ascii_lowercase(name)); type != types.end()) return type->second;
  throw InputError(
      concat("--save_dtype ", quote(name), " is unknown. Use float32, fp32, float16, fp16, bfloat16 or bf16"));
}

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
                      {"tensor", ending_of(leaf).substr(1)},
                      {"kind", delta.kind_name()},
                      {"shape", delta.shape()},
                      {"rank", rank},
                      {"scale", delta.scale}});
  }
  return {{"file", adapter.name},
          {"dialect", Dialect::of(adapter).name},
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

ordered_json describe_match(const AdapterFile& adapter, const Matcher& matcher, const Match& match,
                            bool allow_unmatched) {
  std::vector<std::string> weights;
  weights.reserve(match.patches.size());
  for (const auto& [tensor, patches] : match.patches) weights.push_back(tensor);
  return {{"ok", match.unmatched.empty() || allow_unmatched},
          {"file", adapter.name},
          {"family", matcher.names().family()},
          {"weights", weights},
          {"unmatched", match.unmatched},
          {"skipped", match.skipped}};
}

}  // namespace mutoscope
