#include "backends/ggml/activations.h"

#include <array>
#include <numbers>

namespace mutoscope::ggml {
namespace {

// The coefficients are those of the odd powers, from the highest down to x itself.
Tensor odd_polynomial(const Math& m, const Tensor& x, std::span<const float> coefficients) {
  const Tensor square = m.map(ggml_sqr, x);
  Tensor sum = m.affine(square, coefficients[0], coefficients[1]);
  for (const float coefficient : coefficients.subspan(2)) sum = m.affine(m.multiply(sum, square, sum), 1, coefficient);
  return m.multiply(sum, x, sum);
}

// ggml's tanh is a difference from 1, which leaves a small result few digits. So the series serves near 0.
Tensor tanh_of(const Math& m, const Tensor& x) {
  constexpr std::array kSeries{62 / 2835.0F, -17 / 315.0F, 2 / 15.0F, -1 / 3.0F, 1.0F};
  const Tensor near = m.clamp(x, -0.25F, 0.25F);
  const Tensor beyond = m.map(ggml_tanh, x);
  m.subtract(beyond, m.map(ggml_tanh, near), beyond);
  return m.add(beyond, odd_polynomial(m, near, kSeries), beyond);
}

// Vulkan promises only 11 bits of a sine, and none beyond pi. The square has a period of pi, which is taken off in two
// parts, so that the first product is exact.
Tensor sine_squared_of(const Math& m, const Tensor& x) {
  constexpr std::array kSeries{-1 / 39916800.0F, 1 / 362880.0F, -1 / 5040.0F, 1 / 120.0F, -1 / 6.0F, 1.0F};
  constexpr float kMostOfPi = 3.140625F;
  const Tensor periods = m.map(ggml_floor, m.affine(x, std::numbers::inv_pi_v<float>, 0.5F));
  const Tensor angle = m.subtract(x, m.affine(periods, kMostOfPi));
  m.subtract(angle, m.affine(periods, static_cast<float>(std::numbers::pi - kMostOfPi)), angle);
  return m.map(ggml_sqr, odd_polynomial(m, angle, kSeries));
}

// Some of ggml's devices look GELU up in f16, which is enough only for bf16. It is also x * sigmoid(2u), where u is the
// argument of its tanh.
Tensor gelu_of(const Math& m, const Tensor& x, DType result_type) {
  if (result_type == DType::bf16) return m.map(ggml_gelu, x);
  constexpr float kTwiceRoot = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  const Tensor weight = m.map(ggml_sigmoid, odd_polynomial(m, x, std::array{0.044715F * kTwiceRoot, kTwiceRoot}));
  return m.multiply(weight, x, weight);
}

// A GPU's max(x, 0) drops a NaN.
Tensor relu_of(const Math& m, const Tensor& x) {
  const Tensor is_positive = m.map(ggml_step, x);
  return m.multiply(is_positive, x, is_positive);
}

}  // namespace

Tensor activated(const Math& m, const Tensor& x, Activation activation, DType result_type) {
  switch (activation) {
    case Activation::gelu_tanh: return gelu_of(m, x, result_type);
    case Activation::silu: return m.map(ggml_silu, x);
    case Activation::relu: return relu_of(m, x);
    case Activation::twice_sigmoid: return m.affine(m.map(ggml_sigmoid, x), 2);
    case Activation::sine_squared: return sine_squared_of(m, x);
    case Activation::gelu_erf: return m.map(ggml_gelu_erf, x);
    case Activation::tanh: return tanh_of(m, x);
    case Activation::none: break;
  }
  return x;
}

}  // namespace mutoscope::ggml
