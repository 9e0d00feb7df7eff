#include "backends/sparse/sample.h"

#include <cmath>
#include <numeric>

namespace mutoscope::sparse {
namespace {

constexpr int64_t kQueries = kSampledQueries;

// Most of the error lies in the few queries that are unlike their block, and an even sample would miss them. So half of
// the chances go by a high power of a query's distance from its block's mean.
std::vector<double> chances_of(std::span<const float> squared_distances) {
  std::vector<double> chances;
  for (const double square : squared_distances) chances.push_back(square * square * square);
  const double mean = std::reduce(chances.begin(), chances.end()) / static_cast<double>(chances.size());
  for (double& chance : chances) chance = std::isnormal(mean) ? 1 + chance / mean : 1;
  return chances;
}

// `sum` ends with the softmax's denominator, and `value` joins it with this weight.
void add_term(std::span<float> sum, float weight, std::span<const float> value) {
  add_scaled(sum.first(value.size()), weight, value);
  sum.back() += weight;
}

// The bounds keep sums finite and normal. A weight beyond them is all of the softmax, or none of it.
float bounded_exp(float x) { return std::exp(std::clamp(x, -40.0F, 40.0F)); }

}  // namespace

// The queries are evenly spaced along the running sum of their chances, so the same input gives the same sample.
Sample::Sample(const Kernel& kernel, const PooledHead& head)
    : kernel_(kernel),
      head_(head),
      all_key_blocks_(indexes_below(head.keys().count())),
      ladder_(ladder_for(head.choice())),
      squared_errors_(Tensor::zeros({kQueries, std::ssize(ladder_)})) {
  const std::vector<double> chances = chances_of(head.straying());
  const double spacing = std::reduce(chances.begin(), chances.end()) / kQueries;
  double ahead = spacing / 2;
  auto chance = chances.begin();
  for (int32_t block = 0; block < head.queries().count(); ++block) {
    for (const int32_t row : head.queries()[block]) {
      ahead -= *chance;
      while (ahead < 0) {
        rows_.push_back(row);
        blocks_.push_back(block);
        weights_.push_back(static_cast<float>(1 / *chance));
        ahead += spacing;
      }
      ++chance;
    }
  }
}

void Sample::attend_densely(int64_t part) {
  dense_[part] = {Indexes(rows_).subspan(part * kBlock, kBlock), all_key_blocks_};
  head_.held().attend(head_.head().q, {&dense_[part], 1});
}

// Pooling a block of keys swaps its exact term of the softmax for its mean's. Those changes are summed by the highest
// rung at which the block is pooled, so one pass over the keys gives the result at every rung.
void Sample::try_densities(int64_t part) {
  constexpr int64_t kBlocksAtOnce = 8;
  const Attended& dense = dense_[part];
  const int64_t rungs = std::ssize(ladder_);
  const int64_t dim = dense.outputs.size(1);
  const Indexes query_blocks = Indexes(blocks_).subspan(part * kBlock, kBlock);
  const Tensor scores = head_.scores_of(query_blocks);
  std::vector<std::vector<int32_t>> ranks(kBlock);
  for (int64_t i = 0; i < kBlock; ++i) ranks[i] = head_.choice().ranks(query_blocks[i], row_of(scores, i));

  const Tensor changes = Tensor::zeros({kBlock * rungs, dim + 1});  // They are relative to the dense denominator.
  for (int64_t first = 0; first < head_.keys().count(); first += kBlocksAtOnce) {
    std::vector<Attended> singles;
    for (int64_t block = first; block < std::min(first + kBlocksAtOnce, head_.keys().count()); ++block)
      singles.push_back({dense.queries, {&all_key_blocks_[block], 1}});
    head_.held().attend(head_.head().q, singles);
    for (int64_t i = 0; i < kBlock; ++i) {
      for (const Attended& single : singles) {
        const int32_t block = single.key_blocks[0];
        const int64_t rung = std::ranges::upper_bound(ladder_, ranks[i][block]) - ladder_.begin() - 1;
        if (rung < 0) continue;
        const auto copies = static_cast<float>(head_.keys()[block].size());
        const std::span<float> change = row_of(changes, i * rungs + rung);
        add_term(change, -bounded_exp(single.log_totals[i] - dense.log_totals[i]), row_of(single.outputs, i));
        add_term(change, copies * bounded_exp(row_of(scores, i)[block] - head_.centred_log_total(dense, i)),
                 row_of(head_.mean_values(), block));
      }
    }
  }

  for (int64_t i = 0; i < kBlock; ++i) {
    std::vector<float> sum(dim + 1);
    add_term(sum, 1, row_of(dense.outputs, i));
    for (int64_t rung = rungs - 1; rung >= 0; --rung) {
      add_scaled(sum, 1, row_of(changes, i * rungs + rung));
      std::vector<float> output(dim);
      add_scaled(output, 1 / sum.back(), std::span(sum).first(dim));
      row_of(squared_errors_, part * kBlock + i)[rung] = squared_distance(output, row_of(dense.outputs, i));
    }
  }
}

SampleErrors Sample::errors() const {
  const std::vector<float> zero(head_.mean_values().size(1));
  std::vector<float> mean_value(zero.size());
  take_mean(head_.mean_values(), mean_value);
  std::vector<float> about_zero(kQueries);
  std::vector<float> about_mean(kQueries);
  for (int64_t i = 0; i < kQueries; ++i) {
    about_zero[i] = squared_distance(dense_output(i), zero);
    about_mean[i] = squared_distance(dense_output(i), mean_value);
  }
  return {weights_, about_zero, about_mean};
}

int64_t Sample::least_kept_within(double error) const {
  return errors().least_kept_within(error, head_.choice(), squared_errors_);
}

double Sample::error_reached() const {
  const Tensor written = kernel_.gather(head_.head().y, rows_);
  std::vector<float> squared_errors(kQueries);
  for (int64_t i = 0; i < kQueries; ++i) squared_errors[i] = squared_distance(row_of(written, i), dense_output(i));
  return errors().relative(squared_errors);
}

}  // namespace mutoscope::sparse
