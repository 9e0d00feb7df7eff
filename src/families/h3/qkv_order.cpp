#include "families/h3/qkv_order.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <optional>

#include "adapters/fused_rows.h"
#include "core/text.h"
#include "families/h3/tensor_names.h"
#include "formats/json.h"

namespace mutoscope::h3 {
namespace {

constexpr size_t kSampledLayers = 6;
constexpr int64_t kSampledRows = 8;
// Chance gives an F statistic of about 1. One order's must exceed this, and be several times the other's.
constexpr double kLeastEvidence = 20;
constexpr double kLeastLead = 10;

// The matrix is cut into runs of a head's rows. The result has the logarithm of each run's mean square, from a sample
// of its rows, and is empty if some run is all zeros.
std::vector<double> levels_of(const StoredTensor& qkv, int64_t head_dim) {
  std::vector<double> levels;
  const Tensor sample = Tensor::empty({std::min(kSampledRows, head_dim), qkv.shape[1]});
  for (int64_t row = 0; row < qkv.shape[0]; row += head_dim) {
    qkv.decode_rows(row, sample);
    const std::span<const float> values = sample.floats();
    levels.push_back(std::log(std::inner_product(values.begin(), values.end(), values.begin(), 0.0)));
    if (!std::isfinite(levels.back())) break;
  }
  qkv.finish_reading();
  return std::isfinite(levels.back()) ? levels : std::vector<double>();
}

// Training leaves Q, K and V at different scales. So under the right order, the runs' levels differ more between those
// three groups than within them. This is a one-way analysis of variance, pooled over the layers.
double evidence_for(bool by_heads, const std::vector<std::vector<double>>& layers) {
  double between = 0;
  double within = 0;
  double freedom = 0;
  for (const std::vector<double>& levels : layers) {
    const size_t heads = levels.size() / 3;
    const auto group_of = [&](size_t run) { return by_heads ? run % 3 : run / heads; };
    std::array<double, 3> means{};
    for (size_t run = 0; run < levels.size(); ++run) means[group_of(run)] += levels[run] / static_cast<double>(heads);
    const double mean = (means[0] + means[1] + means[2]) / 3;
    for (size_t run = 0; run < levels.size(); ++run) {
      between += std::pow(means[group_of(run)] - mean, 2);
      within += std::pow(levels[run] - means[group_of(run)], 2);
    }
    freedom += static_cast<double>(levels.size() - 3);
  }
  return between / static_cast<double>(2 * layers.size()) / (within / freedom + 1e-12);
}

// The result is true for rows that go head by head, and nullopt without clear evidence.
std::optional<bool> order_by_statistics(const Checkpoint& weights, const std::vector<std::string>& fused) {
  const ModelNames names(weights, {&tensor_names()});
  std::vector<std::vector<double>> layers;
  for (size_t i = 0, count = std::min(kSampledLayers, fused.size()); i < count; ++i) {
    const std::string& name = fused[i * fused.size() / count];
    const StoredTensor& qkv = weights.tensors.at(name);
    const int64_t head_dim = head_dim_at(weights, names, name);
    if (qkv.shape.size() != 2 || head_dim < 1 || qkv.shape[0] % (3 * head_dim) != 0 || qkv.shape[0] < 6 * head_dim)
      continue;
    if (std::vector<double> levels = levels_of(qkv, head_dim); !levels.empty()) layers.push_back(std::move(levels));
  }
  if (layers.empty()) return std::nullopt;
  const double for_heads = evidence_for(true, layers);
  const double for_stacked = evidence_for(false, layers);
  const auto [less, more] = std::minmax(for_heads, for_stacked);
  return more > kLeastEvidence && more > kLeastLead * less ? std::optional(for_heads > for_stacked) : std::nullopt;
}

// Only weights under the names that upstream gives them belong to the config beside them.
bool lies_in_upstreams_folder(const Checkpoint& weights) {
  const std::filesystem::path file = weights.files.begin()->first;
  const Folder folder(file.has_parent_path() ? file.parent_path() : ".");
  if (!file.filename().string().starts_with("model") || !folder.has("config.json")) return false;
  const Json config = Json::parse(folder.open("config.json"));
  return config.is_object() && config["_class_name"].string_or("") == "MiniMaxH3DiTModel";
}

std::pair<bool, const char*> order_and_reason(const Checkpoint& weights, const std::vector<std::string>& fused,
                                              std::string_view chosen) {
  if (chosen != "auto") return {chosen == "heads", "as --qkv-order says"};
  if (weights.files.begin()->second.contains(kQkvOrderKey)) return {has_qkv_by_heads(weights), "as the file says"};
  if (const std::optional<bool> by_heads = order_by_statistics(weights, fused))
    return {*by_heads, "by the weights' statistics"};
  if (lies_in_upstreams_folder(weights)) return {true, "as upstream stores them"};
  return {false, "as is usual (if the video is noise, try --qkv-order heads)"};
}

}  // namespace

std::string settle_qkv_order(Checkpoint& transformer, std::string_view chosen) {
  std::vector<std::string> fused;
  bool is_h3 = false;
  for (const auto& [name, tensor] : transformer.tensors) {
    if (name.ends_with(".attn.qkv_proj.weight")) fused.push_back(name);
    is_h3 = is_h3 || name.ends_with("token_refiner.final_norm.weight");
  }
  if (!is_h3 || fused.empty()) return "";
  const auto [by_heads, reason] = order_and_reason(transformer, fused, chosen);
  for (auto& [path, metadata] : transformer.files) metadata[kQkvOrderKey] = by_heads ? "heads" : "stacked";
  return concat("the QKV rows are taken ", by_heads ? "head by head, " : "as stacked, ", reason);
}

}  // namespace mutoscope::h3
