// Norms and modulation.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/norms.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

// One row's norm, as a function of position.
struct NormalizedRow {
  HWY_INLINE NormalizedRow(const float* row, int64_t width, const Norm& norm, const float* gain, const float* bias)
      : row(row), gain(gain), bias(bias), mean(splat(0)) {
    if (norm.kind != Norm::Kind::rms) {
      const float sum =
          ordered_sum(width, [row](auto at, Vector total) HWY_ATTR { return hn::Add(total, at.load(row)); });
      mean = splat(sum / static_cast<float>(width));
    }
    const float squares = ordered_sum(width, [row, mean = mean](auto at, Vector total) HWY_ATTR {
      const Vector centred = at.pad(hn::Sub(at.load(row), mean), 0);
      return fused_multiply_add(centred, centred, total);
    });
    factor = splat(norm.kind == Norm::Kind::deviation ? 1 / (std::sqrt(squares / static_cast<float>(width)) + norm.eps)
                                                      : inverse_rms(squares, width, norm.eps));
  }

  template <typename Position>
  HWY_INLINE Vector operator()(Position at) const {
    Vector v = hn::Mul(hn::Sub(at.load(row), mean), factor);
    if (gain != nullptr) v = hn::Mul(v, at.load(gain));
    if (bias != nullptr) v = hn::Add(v, at.load(bias));
    return v;
  }

  const float* row;
  const float* gain;
  const float* bias;
  Vector mean;
  Vector factor;
};

// Storing the result makes the last rounding.
template <typename T>
HWY_INLINE Vector modulated(Vector n, Vector scale, Vector shift) {
  return hn::Add(round_as<T>(hn::Mul(n, round_as<T>(hn::Add(splat(1), scale)))), shift);
}

void normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y, Range rows) {
  const int64_t width = x.size(-1);
  FloatRows inputs(x);
  FloatRows gain(norm.gain);
  FloatRows bias(norm.bias);
  with_type(y.dtype(), [&]<typename T>(T*) HWY_ATTR {
    for (int64_t index = rows.begin; index < rows.end; ++index) {
      const NormalizedRow n(inputs[index], width, norm, gain[0], bias[0]);
      T* result = row_as<T>(y, index);
      for_vectors(0, width, [=](auto at) HWY_ATTR { at.store(activated(n(at), activation), result); });
    }
  });
}

void sum_squares(const Tensor& x, const Tensor& y, Range rows) {
  const std::span<float> sums = y.floats();
  with_type(x.dtype(), [&]<typename T>(T*) HWY_ATTR {
    for (int64_t row = rows.begin; row < rows.end; ++row) sums[row] = sum_of_squares(row_as<T>(x, row), x.size(-1));
  });
}

void norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                   std::span<const Segment> segments, const Tensor& y, Range rows) {
  const int64_t width = x.size(1);
  FloatRows inputs(x);
  FloatRows gain(norm.gain);
  FloatRows bias(norm.bias);
  FloatRows shifts(shift, y.dtype());
  FloatRows scales(scale, y.dtype());
  with_type(y.dtype(), [&]<typename T>(T*) HWY_ATTR {
    for (int64_t token = rows.begin; token < rows.end; ++token) {
      const NormalizedRow n(inputs[token], width, norm, gain[0], bias[0]);
      T* result = row_as<T>(y, token);
      const int64_t row = row_of(segments, token);
      if (row < 0) {
        for_vectors(0, width, [=](auto at) HWY_ATTR { at.store(n(at), result); });
        continue;
      }
      for_vectors(0, width, [=, scale_row = scales[row], shift_row = shifts[row]](auto at) HWY_ATTR {
        at.store(modulated<T>(round_as<T>(n(at)), at.load(scale_row), at.load(shift_row)), result);
      });
    }
  });
}

void scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y, Range rows) {
  const int64_t tokens_per_row = x.size(1) / scale.size(1);
  FloatRows scales(scale, scale.dtype() == DType::f32 ? DType::f32 : x.dtype());
  FloatRows shifts(shift, shift.dtype() == DType::f32 ? DType::f32 : x.dtype());
  with_type(x.dtype(), [&]<typename T>(T*) HWY_ATTR {
    for (int64_t token = rows.begin; token < rows.end; ++token) {
      const T* input = row_as<T>(x, token);
      const float* scale_row = scales[token / tokens_per_row];
      const float* shift_row = shifts[token / tokens_per_row];
      T* result = row_as<T>(y, token);
      for_vectors(0, x.size(2), [=](auto at) HWY_ATTR {
        at.store(modulated<T>(at.load(input), at.load(scale_row), at.load(shift_row)), result);
      });
    }
  });
}

}  // namespace
}  // namespace mutoscope::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mutoscope::simd {

HWY_EXPORT(normalize);
HWY_EXPORT(sum_squares);
HWY_EXPORT(norm_modulate);
HWY_EXPORT(scale_shift);

void normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y, Range rows) {
  HWY_DYNAMIC_DISPATCH(normalize)(x, norm, activation, y, rows);
}

void sum_squares(const Tensor& x, const Tensor& y, Range rows) { HWY_DYNAMIC_DISPATCH(sum_squares)(x, y, rows); }

void norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                   std::span<const Segment> segments, const Tensor& y, Range rows) {
  HWY_DYNAMIC_DISPATCH(norm_modulate)(x, norm, shift, scale, segments, y, rows);
}

void scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y, Range rows) {
  HWY_DYNAMIC_DISPATCH(scale_shift)(x, scale, shift, y, rows);
}

}  // namespace mutoscope::simd
#endif
