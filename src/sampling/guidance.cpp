#include "sampling/guidance.h"

#include <cmath>
#include <numeric>
#include <vector>

namespace mutoscope {
namespace {

// In proportion to the standard deviation.
double spread_of(const std::vector<double>& values) {
  const double mean = std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares);
}

}  // namespace

void guide(std::span<float> conditional, std::span<const float> unconditional, float scale) {
  for (size_t i = 0; i < conditional.size(); ++i) {
    conditional[i] = unconditional[i] + scale * (conditional[i] - unconditional[i]);
  }
}

void guide_clean_sample(std::span<float> conditional, std::span<const Contrast> contrasts, double rescale,
                        std::span<const float> x, double sigma) {
  if (contrasts.empty()) return;
  std::vector<double> clean(x.size());
  for (size_t i = 0; i < x.size(); ++i) clean[i] = x[i] - sigma * conditional[i];
  const double spread = spread_of(clean);
  for (const auto& [velocity, weight] : contrasts) {
    for (size_t i = 0; i < x.size(); ++i) clean[i] += weight * sigma * (double{velocity[i]} - conditional[i]);
  }
  const double guided_spread = spread_of(clean);
  const double factor = guided_spread > 0 ? std::lerp(1.0, spread / guided_spread, rescale) : 1;
  for (size_t i = 0; i < x.size(); ++i) conditional[i] = static_cast<float>((x[i] - factor * clean[i]) / sigma);
}

}  // namespace mutoscope
