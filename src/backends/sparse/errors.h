#pragma once

#include "backends/sparse/choice.h"

// A sample of a head's queries is also computed densely. Every back end draws the same conclusions from it.
namespace mutoscope::sparse {

constexpr int64_t kSampledQueries = 256;

// Each rung is a number of competing blocks to keep, in ascending order.
std::vector<int64_t> ladder_for(const Choice& choice);

// Every span here has an entry for each sampled query.
class SampleErrors {
 public:
  // A query stands for a number of others in proportion to its weight. The other two have the squared distance of its
  // dense result from zero, and from the mean value.
  SampleErrors(std::span<const float> weights, std::span<const float> about_zero, std::span<const float> about_mean);

  // `squared_errors` is f32 [queries, the ladder's rungs]. The result is the fewest competing blocks that a block of
  // queries must keep to stay within `error`.
  int64_t least_kept_within(double error, const Choice& choice, const Tensor& squared_errors) const;
  // The result is the head's relative error.
  double relative(std::span<const float> squared_errors) const;

 private:
  double weighted_sum(std::span<const float> values) const;

  std::vector<float> weights_;
  double squared_size_;  // The weighted sum of squared errors is relative to this.
};

}  // namespace mutoscope::sparse
