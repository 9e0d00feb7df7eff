#include "sampling/compression.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "layers/attention.h"

namespace mutoscope {
namespace {

constexpr double kImportanceShare = 0.07;
constexpr int64_t kPoolingReach = 3;

// The result is the softmax of each key's mean cosine similarity to the others, for keys [count, dim] on the host. A
// key's cosines add up to one dot product with the sum of the unit keys, so no pairs are formed.
std::vector<double> redundancy_of(const Tensor& keys) {
  const int64_t count = keys.size(0);
  const int64_t dim = keys.size(1);
  const Tensor rows = convert(keys, DType::f32);
  const std::span<const float> values = rows.floats();
  const auto dot = [dim](const auto* a, const float* b) { return std::inner_product(a, a + dim, b, 0.0); };
  std::vector<double> result(count);
  std::vector<double> sum(dim);
  for (int64_t key = 0; key < count; ++key) {
    const float* row = &values[key * dim];
    result[key] = 1 / (std::sqrt(dot(row, row)) + 1e-8);
    for (int64_t i = 0; i < dim; ++i) sum[i] += row[i] * result[key];
  }
  double total = 0;
  for (int64_t key = 0; key < count; ++key) {
    result[key] = std::exp((dot(sum.data(), &values[key * dim]) * result[key] - 1) / static_cast<double>(count));
    total += result[key];
  }
  for (double& value : result) value /= total;
  return result;
}

// The tokens that each head has chosen overwrite the first rows of x [tokens, heads, dim].
void gather(Ops& ops, const Tensor& x, const std::vector<std::vector<int64_t>>& chosen) {
  const Tensor all = ops.backend().to_host(x);
  const Tensor kept = Tensor::empty({std::ssize(chosen[0]), x.size(1), x.size(2)}, x.dtype());
  for (int64_t token = 0; token < kept.size(0); ++token) {
    for (int64_t head = 0; head < x.size(1); ++head) {
      std::memcpy(kept.row(token * x.size(1) + head), all.row(chosen[head][token] * x.size(1) + head),
                  x.size(2) * size_of(x.dtype()));
    }
  }
  ops.copy(ops.backend().to_device(kept), x.slice(0, 0, kept.size(0)));
}

}  // namespace

std::vector<std::vector<double>> score_keys(Ops& ops, const Tensor& queries, int64_t group, const Tensor& keys) {
  const Tensor received = ops.download(ops.attention_received(queries, group, keys, attention_scale(keys.size(2))));
  if (received.is_placeholder()) return {};
  const Tensor host_keys = ops.backend().to_host(keys);
  const int64_t count = keys.size(0);
  const int64_t query_count = queries.size(0) / group;
  std::vector<std::vector<double>> scores;
  for (int64_t head = 0; head < keys.size(1); ++head) {
    const auto sums = received[head].floats().begin();
    std::vector<double>& score = scores.emplace_back(redundancy_of(host_keys.select(1, head)));
    for (int64_t key = 0; key < count; ++key) {
      const double pooled = *std::max_element(sums + std::max<int64_t>(key - kPoolingReach, 0),
                                              sums + std::min(key + kPoolingReach + 1, count));
      score[key] = kImportanceShare * pooled / static_cast<double>(query_count) - (1 - kImportanceShare) * score[key];
      if (std::isnan(score[key])) score[key] = 0;  // NaN can't be sorted, and the sampler reports it.
    }
  }
  return scores;
}

void compress(Ops& ops, KvCache& cache, std::span<const Tensor> queries, int64_t group, int64_t finished,
              int64_t dropped, int64_t end) {
  for (int64_t layer = 0; layer < cache.layers(); ++layer) {
    const auto [keys, values] = cache.at(layer, {0, finished});
    std::vector<std::vector<int64_t>> chosen;
    for (const std::vector<double>& score : score_keys(ops, queries[layer], group, keys)) {
      std::vector<int64_t>& order = chosen.emplace_back(finished);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater(), [&score](int64_t key) { return score[key]; });
      order.resize(finished - dropped);
    }
    if (chosen.empty()) continue;  // A run that only plans has no scores.
    gather(ops, keys, chosen);
    gather(ops, values, chosen);
  }
  cache.drop({finished - dropped, dropped}, end);
}

}  // namespace mutoscope
