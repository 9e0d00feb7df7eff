#include "sampling/guidance.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace mutoscope {
namespace {

// The result is proportional to the standard deviation.
double spread_of(const std::vector<double>& values) {
  const double mean = std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares);
}

}  // namespace

void Guidance::apply(size_t stream, std::span<const Tensor> velocities, const Tensor& sample, double sigma) const {
  if (passes() == 1) return;
  const std::span<float> conditional = velocities[0].floats();
  if (cfg_scale > 1) {
    std::ranges::transform(conditional, velocities[1].floats(), conditional.begin(),
                           [scale = static_cast<float>(cfg_scale)](float with, float without) {
                             return without + scale * (with - without);
                           });
    return;
  }

  const std::span<const float> x = sample.floats();
  std::vector<double> clean(x.size());
  for (size_t i = 0; i < x.size(); ++i) clean[i] = x[i] - sigma * conditional[i];
  const double spread = spread_of(clean);
  for (size_t pass = 1; pass < passes(); ++pass) {
    const std::span<const float> velocity = velocities[pass].floats();
    const double weight = weights[pass - 1][stream];
    for (size_t i = 0; i < x.size(); ++i) clean[i] += weight * sigma * (double{velocity[i]} - conditional[i]);
  }
  const double guided_spread = spread_of(clean);
  const double factor = guided_spread > 0 ? std::lerp(1.0, spread / guided_spread, rescale) : 1;
  for (size_t i = 0; i < x.size(); ++i) conditional[i] = static_cast<float>((x[i] - factor * clean[i]) / sigma);
}

}  // namespace mutoscope
