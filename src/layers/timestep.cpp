#include "layers/timestep.h"

#include <cmath>

namespace mutoscope {

FeedForward embedder(const Scope& scope, int64_t in, int64_t width, Activation activation,
                     const LinearOptions& options) {
  const Linear first(scope / "linear_1", in, width, options);
  return {first, activation, Linear(scope / "linear_2", width, width, options)};
}

// In f32 throughout, as in diffusers: at angles near 1000 the rounding shows.
Tensor sinusoid(const Ops& ops, float timestep, int64_t width, float stretch) {
  constexpr double kLongestPeriod = 10000;
  return ops.table({1, width}, [=](std::span<float> values) {
    const size_t half = values.size() / 2;
    for (size_t i = 0; i < half; ++i) {
      const float exponent =
          static_cast<float>(-std::log(kLongestPeriod)) * static_cast<float>(i) / static_cast<float>(half);
      const float angle = timestep * std::exp(exponent) * stretch;
      values[i] = std::cos(angle);
      values[half + i] = std::sin(angle);
    }
  });
}

}  // namespace mutoscope
