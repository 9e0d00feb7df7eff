// Norms and modulation.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/norms.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

// One row's norm, as a function of position.
template <typename X>
struct NormalizedRow {
  template <typename Position>
  HWY_INLINE Vector operator()(Position at) const {
    Vector v = hn::Mul(hn::Sub(at.load(row), splat(mean)), splat(factor));
    if (gain != nullptr) v = hn::Mul(v, at.load(gain));
    if (bias != nullptr) v = hn::Add(v, at.load(bias));
    return v;
  }

  const X* row;
  const float* gain;
  const float* bias;
  float mean;
  float factor;
};

// `body` gets the index and the NormalizedRow of each of these rows of x.
template <typename X, typename Body>
HWY_INLINE void for_normalized_rows(const Tensor& x, const Norm& norm, Range range, Body body) {
  const int64_t width = x.size(-1);
  const auto count = static_cast<float>(width);
  FloatRows gains(norm.gain);
  FloatRows biases(norm.bias);
  const float* gain = gains[0];
  const float* bias = biases[0];
  for (int64_t first = range.begin; first < range.end; first += kRowsTogether) {
    const RowGroup<X> rows = rows_from<X>(first, range.end, [&](int64_t index) { return row_as<X>(x, index); });
    std::array<float, kRowsTogether> means{};
    if (norm.kind != Norm::Kind::rms) {
      means = ordered_sums<kRowsTogether>(
          width, [rows](int i, auto at, Vector total) HWY_ATTR { return hn::Add(total, at.load(rows[i])); });
      for (float& mean : means) mean /= count;
    }
    const auto squares = ordered_sums<kRowsTogether>(width, [rows, means](int i, auto at, Vector total) HWY_ATTR {
      const Vector centred = at.pad(hn::Sub(at.load(rows[i]), splat(means[i])), 0);
      return fused_multiply_add(centred, centred, total);
    });
    for (int64_t i = 0; i < std::min<int64_t>(kRowsTogether, range.end - first); ++i) {
      const float factor = norm.kind == Norm::Kind::deviation ? 1 / (std::sqrt(squares[i] / count) + norm.eps)
                                                              : inverse_rms(squares[i], width, norm.eps);
      body(first + i, NormalizedRow<X>{rows[i], gain, bias, means[i], factor});
    }
  }
}

// The norms call `body` with null pointers to the elements of x and of y.
template <typename Body>
HWY_INLINE void with_types(const Tensor& x, const Tensor& y, Body body) {
  with_type(x.dtype(), [&](auto* from) HWY_ATTR { with_type(y.dtype(), [&](auto* to) HWY_ATTR { body(from, to); }); });
}

// A table of scales gives its rows as round(1 + scale). A row stays valid until another is read.
template <typename T>
class Factors {
 public:
  Factors(const Tensor& scale, DType precision) : scales_(scale, precision), factors_(scale.size(-1)) {}

  const float* operator[](int64_t row) {
    if (std::exchange(row_, row) == row) return factors_.data();
    for_vectors(0, std::ssize(factors_), [scale = scales_[row], factors = factors_.data()](auto at) HWY_ATTR {
      at.store(round_as<T>(hn::Add(splat(1), at.load(scale))), factors);
    });
    return factors_.data();
  }

 private:
  FloatRows scales_;
  hwy::AlignedVector<float> factors_;
  int64_t row_ = -1;
};

// Storing the result makes the last rounding.
template <typename T>
HWY_INLINE Vector modulated(Vector n, Vector factor, Vector shift) {
  return hn::Add(round_as<T>(hn::Mul(n, factor)), shift);
}

Ahead row_after(const Tensor& x, int64_t row) { return {x.row(row + kRowsTogether), size_of(x.dtype())}; }

void normalize(const Tensor& x, const Norm& norm, Activation activation, const Tensor& y, Range rows) {
  with_types(x, y, [&]<typename X, typename T>(X*, T*) HWY_ATTR {
    for_normalized_rows<X>(x, norm, rows, [&](int64_t index, NormalizedRow<X> n) HWY_ATTR {
      const auto value = [=](auto at) HWY_ATTR { return activated(n(at), activation); };
      fill_row(row_as<T>(y, index), 0, x.size(-1), value, row_after(x, index), row_after(y, index));
    });
  });
}

void sum_squares(const Tensor& x, const Tensor& y, Range rows) {
  with_type(x.dtype(), [&]<typename T>(T*) HWY_ATTR {
    for (int64_t first = rows.begin; first < rows.end; first += kRowsTogether) {
      const auto sums =
          sums_of_squares(rows_from<T>(first, rows.end, [&](int64_t row) { return row_as<T>(x, row); }), x.size(-1));
      std::copy_n(sums.begin(), std::min<int64_t>(kRowsTogether, rows.end - first), &y.floats()[first]);
    }
  });
}

void norm_modulate(const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                   std::span<const Segment> segments, const Tensor& y, Range rows) {
  const int64_t width = x.size(1);
  FloatRows shifts(shift, y.dtype());
  with_types(x, y, [&]<typename X, typename T>(X*, T*) HWY_ATTR {
    Factors<T> factors(scale, y.dtype());
    for_normalized_rows<X>(x, norm, rows, [&](int64_t token, NormalizedRow<X> n) HWY_ATTR {
      T* result = row_as<T>(y, token);
      const int64_t row = row_of(segments, token);
      if (row < 0) return fill_row(result, 0, width, n);
      const auto value = [=, factor_row = factors[row], shift_row = shifts[row]](auto at) HWY_ATTR {
        return modulated<T>(round_as<T>(n(at)), at.load(factor_row), at.load(shift_row));
      };
      fill_row(result, 0, width, value, row_after(x, token), row_after(y, token));
    });
  });
}

void scale_shift(const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y, Range rows) {
  const int64_t tokens_per_row = x.size(1) / scale.size(1);
  FloatRows shifts(shift, shift.dtype() == DType::f32 ? DType::f32 : x.dtype());
  with_type(x.dtype(), [&]<typename T>(T*) HWY_ATTR {
    Factors<T> factors(scale, scale.dtype() == DType::f32 ? DType::f32 : x.dtype());
    for (int64_t token = rows.begin; token < rows.end; ++token) {
      const T* input = row_as<T>(x, token);
      const float* factor_row = factors[token / tokens_per_row];
      const float* shift_row = shifts[token / tokens_per_row];
      const auto value = [=](auto at)
                             HWY_ATTR { return modulated<T>(at.load(input), at.load(factor_row), at.load(shift_row)); };
      fill_row(row_as<T>(y, token), 0, x.size(2), value, row_after(x, token));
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
