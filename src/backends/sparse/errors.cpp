#include "backends/sparse/errors.h"

#include <cmath>
#include <numeric>

namespace mutoscope::sparse {

// The rungs are an eighth apart. Above the last, too little is left to gain.
std::vector<int64_t> ladder_for(const Choice& choice) {
  std::vector<int64_t> ladder;
  for (int64_t kept = choice.kept_at(0.02); kept < choice.kept_at(0.8); kept += ceil_div(kept, 8))
    ladder.push_back(kept);
  return ladder;
}

// A bias in the values passes through attention whole, and would make any error look small. So the size of the results
// is taken about the mean value, unless it is less about zero.
SampleErrors::SampleErrors(std::span<const float> weights, std::span<const float> about_zero,
                           std::span<const float> about_mean)
    : weights_(weights.begin(), weights.end()),
      squared_size_(std::min(weighted_sum(about_zero), weighted_sum(about_mean))) {}

// Three standard errors are added to the sample's error, for the queries that it has not seen. A rung counts only if
// all above it are within the error too.
int64_t SampleErrors::least_kept_within(double error, const Choice& choice, const Tensor& squared_errors) const {
  const std::vector<int64_t> ladder = ladder_for(choice);
  const std::span<const float> errors = squared_errors.floats();
  int64_t kept = choice.competing_blocks();
  for (int64_t rung = std::ssize(ladder) - 1; rung >= 0; --rung) {
    double sum = 0;
    double sum_of_squares = 0;
    for (int64_t i = 0; i < kSampledQueries; ++i) {
      const double term = double{weights_[i]} * errors[i * ladder.size() + rung];
      sum += term;
      sum_of_squares += term * term;
    }
    const double standard_error = std::sqrt(std::max(sum_of_squares - sum * sum / kSampledQueries, 0.0));
    const bool is_within = sum + 3 * standard_error <= error * error * squared_size_;  // This is false for NaN.
    if (!is_within) break;
    kept = ladder[rung];
  }
  return kept;
}

double SampleErrors::relative(std::span<const float> squared_errors) const {
  return squared_size_ > 0 ? std::sqrt(weighted_sum(squared_errors) / squared_size_) : 0;
}

double SampleErrors::weighted_sum(std::span<const float> values) const {
  return std::inner_product(weights_.begin(), weights_.end(), values.begin(), 0.0);
}

}  // namespace mutoscope::sparse
