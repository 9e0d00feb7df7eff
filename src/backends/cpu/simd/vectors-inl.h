// Vector helpers for the kernels. Highway includes this once for each instruction set, hence the odd guard.
#if defined(MUTOSCOPE_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MUTOSCOPE_VECTORS_INL_H
#undef MUTOSCOPE_VECTORS_INL_H
#else
#define MUTOSCOPE_VECTORS_INL_H
#endif

#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <type_traits>
#include <vector>

#include "backends/cpu/simd/kernels.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Bits = hn::RebindToUnsigned<Floats>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
using Bf16 = hwy::bfloat16_t;
using F16 = hwy::float16_t;

constexpr int64_t kLanes = hn::MaxLanes(Floats());

HWY_INLINE Vector splat(float value) { return hn::Set(Floats(), value); }

// Rounds once on every target. Highway's MulAdd rounds twice where there is no such instruction.
HWY_INLINE Vector fused_multiply_add(Vector a, Vector b, Vector c) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, c);
#else
  for (int64_t i = 0; i < kLanes; ++i) {
    c = hn::InsertLane(c, i, std::fma(hn::ExtractLane(a, i), hn::ExtractLane(b, i), hn::ExtractLane(c, i)));
  }
  return c;
#endif
}

// Calls `body` with a null pointer to the element type.
template <typename Body>
HWY_INLINE void with_type(DType dtype, Body body) {
  if (dtype == DType::f32) return body(static_cast<float*>(nullptr));
  if (dtype == DType::bf16) return body(static_cast<Bf16*>(nullptr));
  body(static_cast<F16*>(nullptr));
}

template <typename T>
HWY_INLINE T* row_as(const Tensor& tensor, int64_t index = 0) {
  return reinterpret_cast<T*>(tensor.row(index));
}

// On the baseline target Highway imitates f16 in a way that loses infinity and NaN.
template <typename T>
constexpr bool kScalarF16 = std::is_same_v<T, F16> && !HWY_NATIVE_FMA;

// A position in a row with a whole vector of elements after it.
struct Whole {
  int64_t index;

  template <typename T>
  HWY_INLINE Vector load(const T* row) const {
    if constexpr (std::is_same_v<T, float>) {
      return hn::LoadU(Floats(), row + index);
    } else if constexpr (kScalarF16<T>) {
      std::array<float, kLanes> lanes;
      widen(reinterpret_cast<const std::byte*>(row + index), DType::f16, 1, kLanes, lanes.data());
      return hn::LoadU(Floats(), lanes.data());
    } else {
      return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<T, Floats>(), row + index));
    }
  }

  // Rounds to T.
  template <typename T>
  HWY_INLINE void store(Vector v, T* row) const {
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(v, Floats(), row + index);
    } else if constexpr (kScalarF16<T>) {
      std::array<float, kLanes> lanes;
      hn::StoreU(v, Floats(), lanes.data());
      narrow(lanes.data(), kLanes, reinterpret_cast<std::byte*>(row + index), DType::f16, 1);
    } else {
      const hn::Rebind<T, Floats> halves;
      hn::StoreU(hn::DemoteTo(halves, v), halves, row + index);
    }
  }

  // Replaces the lanes that lie past the row's end.
  HWY_INLINE static Vector pad(Vector v, float /*filler*/) { return v; }
};

// The high half of each lane becomes the nearest bf16, ties to even. A quiet NaN, as arithmetic gives, stays NaN.
HWY_INLINE hn::Vec<Bits> bf16_in_high_halves(Vector v) {
  const auto bits = hn::BitCast(Bits(), v);
  const auto half = hn::Add(hn::And(hn::ShiftRight<16>(bits), hn::Set(Bits(), 1)), hn::Set(Bits(), 0x7fff));
  return hn::MaskedAddOr(bits, hn::RebindMask(Bits(), hn::Eq(v, v)), bits, half);
}

// The nearest value of type T, ties to even.
template <typename T>
HWY_INLINE Vector round_as(Vector v) {
  if constexpr (std::is_same_v<T, float>) {
    return v;
  } else if constexpr (std::is_same_v<T, F16>) {
    std::array<F16, kLanes> lanes;
    Whole{0}.store(v, lanes.data());
    return Whole{0}.load(lanes.data());
  } else {
    return hn::BitCast(Floats(), hn::And(bf16_in_high_halves(v), hn::Set(Bits(), 0xffff0000)));
  }
}

// A position near the end of a row. The missing lanes load as 0.
struct Partial {
  int64_t index;
  int64_t count;

  template <typename T>
  HWY_NOINLINE Vector load(const T* row) const {
    std::array<T, kLanes> lanes{};
    std::memcpy(lanes.data(), row + index, count * sizeof(T));
    return Whole{0}.load(lanes.data());
  }

  template <typename T>
  HWY_NOINLINE void store(Vector v, T* row) const {
    std::array<T, kLanes> lanes{};
    Whole{0}.store(v, lanes.data());
    std::memcpy(row + index, lanes.data(), count * sizeof(T));
  }

  HWY_INLINE Vector pad(Vector v, float filler) const {
    return hn::IfThenElse(hn::FirstN(Floats(), count), v, splat(filler));
  }
};

// Calls `body` with each Whole or Partial position of elements begin..end-1.
template <typename Body>
HWY_INLINE void for_vectors(int64_t begin, int64_t end, Body body) {
  for (; begin + kLanes <= end; begin += kLanes) body(Whole{begin});
  if (begin < end) body(Partial{begin, end - begin});
}

// Stores two vectors of results side by side. In bf16 that is cheaper than two stores.
template <typename T>
HWY_INLINE void store_two(Vector first, Vector second, T* place) {
  if constexpr (std::is_same_v<T, Bf16>) {
    const hn::Repartition<uint16_t, Floats> halves;
    const auto joined = hn::ConcatOdd(halves, hn::BitCast(halves, bf16_in_high_halves(second)),
                                      hn::BitCast(halves, bf16_in_high_halves(first)));
    hn::StoreU(joined, halves, reinterpret_cast<uint16_t*>(place));
  } else {
    Whole{0}.store(first, place);
    Whole{kLanes}.store(second, place);
  }
}

// Memory that a loop fetches as it goes, so that the next row is in the cache when its sums are taken.
struct Ahead {
  const std::byte* start;
  int64_t element_bytes;

  HWY_INLINE void fetch(int64_t index) const { __builtin_prefetch(start + index * element_bytes, 0, 2); }
};

// Stores `value(at)` at each position of elements begin..end-1 of `row`, and fetches those of each `ahead`.
template <typename T, typename Value, typename... Aheads>
HWY_INLINE void fill_row(T* row, int64_t begin, int64_t end, Value value, Aheads... ahead) {
  for (; begin + 2 * kLanes <= end; begin += 2 * kLanes) {
    (ahead.fetch(begin), ...);
    (ahead.fetch(begin + kLanes), ...);
    store_two(value(Whole{begin}), value(Whole{begin + kLanes}), row + begin);
  }
  for_vectors(begin, end, [&](auto at) HWY_ATTR { at.store(value(at), row); });
}

// The processor's own prefetcher doesn't follow a tile from one short row to the next. Any address is harmless.
template <typename T>
HWY_INLINE void prefetch(const T* start, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(start + i);
}

// Writes four columns of four as rows that are `stride` elements apart.
template <typename Four, typename T>
HWY_INLINE void store_transposed(Four four, const std::array<hn::Vec<Four>, 4>& columns, T* square, int64_t stride) {
  const auto early_even = hn::InterleaveLower(four, columns[0], columns[2]);
  const auto early_odd = hn::InterleaveLower(four, columns[1], columns[3]);
  const auto late_even = hn::InterleaveUpper(four, columns[0], columns[2]);
  const auto late_odd = hn::InterleaveUpper(four, columns[1], columns[3]);
  hn::StoreU(hn::InterleaveLower(four, early_even, early_odd), four, square);
  hn::StoreU(hn::InterleaveUpper(four, early_even, early_odd), four, square + stride);
  hn::StoreU(hn::InterleaveLower(four, late_even, late_odd), four, square + 2 * stride);
  hn::StoreU(hn::InterleaveUpper(four, late_even, late_odd), four, square + 3 * stride);
}

// Reads a tensor's rows as f32, in place where they already are. A row stays valid until another is read.
class FloatRows {
 public:
  // Rows are first rounded to `precision`.
  explicit FloatRows(Tensor tensor, DType precision = DType::f32) : tensor_(std::move(tensor)), precision_(precision) {}

  // Null if the tensor is absent.
  const float* operator[](int64_t index) {
    if (!tensor_) return nullptr;
    const std::byte* row = tensor_.row(index);
    if (tensor_.dtype() == DType::f32 && precision_ == DType::f32) return reinterpret_cast<const float*>(row);
    if (row != buffered_row_) fill(row);
    return buffer_.data();
  }

 private:
  void fill(const std::byte* row) {
    buffered_row_ = row;
    buffer_.resize(tensor_.size(-1));
    float* values = buffer_.data();
    simd::convert(row, tensor_.dtype(), reinterpret_cast<std::byte*>(values), DType::f32, tensor_.size(-1));
    if (precision_ == DType::f32) return;
    with_type(precision_, [&]<typename T>(T*) HWY_ATTR {
      for_vectors(0, tensor_.size(-1), [&](auto at) HWY_ATTR { at.store(round_as<T>(at.load(values)), values); });
    });
  }

  Tensor tensor_;
  DType precision_;
  hwy::AlignedVector<float> buffer_;
  const std::byte* buffered_row_ = nullptr;
};

template <typename Tag>
HWY_INLINE float fold_in_half(Tag /*tag*/, hn::Vec<Tag> v) {
  if constexpr (hn::MaxLanes(Tag()) == 1) {
    return hn::GetLane(v);
  } else {
    const hn::Half<Tag> half;
    return fold_in_half(half, hn::Add(hn::LowerHalf(half, v), hn::UpperHalf(half, v)));
  }
}

// Sums in the order of the kernels' contract, whatever the vector's size: 32 lanes, which are then folded in half.
// `step(row, at, sum)` adds a row's terms at one position. A sum must wait for its last term, so rows go together.
template <int kRows, typename Step>
HWY_INLINE std::array<float, kRows> ordered_sums(int64_t count, Step step) {
  constexpr int kVectors = 32 / kLanes;
  std::array<Vector, size_t{kRows} * kVectors> sums;
#pragma GCC unroll 8
  for (Vector& sum : sums) sum = splat(0);
  int64_t start = 0;
  for (; start + 32 <= count; start += 32) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows * kVectors; ++i)
      sums[i] = step(i / kVectors, Whole{start + i % kVectors * kLanes}, sums[i]);
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows * kVectors; ++i) {
    const int64_t index = start + i % kVectors * kLanes;
    if (index < count) sums[i] = step(i / kVectors, Partial{index, std::min(kLanes, count - index)}, sums[i]);
  }
  std::array<float, kRows> totals{};
#pragma GCC unroll 4
  for (int row = 0; row < kRows; ++row) {
#pragma GCC unroll 4
    for (int half = kVectors / 2; half > 0; half /= 2) {
#pragma GCC unroll 4
      for (int i = row * kVectors; i < row * kVectors + half; ++i) sums[i] = hn::Add(sums[i], sums[i + half]);
    }
    totals[row] = fold_in_half(Floats(), sums[row * kVectors]);
  }
  return totals;
}

// This many rows make 8 sums, which keep the multipliers busy.
constexpr int kRowsTogether = 8 * kLanes / 32;

template <typename T>
using RowGroup = std::array<const T*, kRowsTogether>;

// `row_at` gives the rows from `first` on. The last of them, which is before `end`, fills the rest.
template <typename T, typename RowAt>
HWY_INLINE RowGroup<T> rows_from(int64_t first, int64_t end, RowAt row_at) {
  RowGroup<T> rows;
  for (int i = 0; i < kRowsTogether; ++i) rows[i] = row_at(std::min(first + i, end - 1));
  return rows;
}

template <typename T>
HWY_INLINE std::array<float, kRowsTogether> sums_of_squares(const RowGroup<T>& rows, int64_t count) {
  return ordered_sums<kRowsTogether>(count, [rows](int row, auto at, Vector sum) HWY_ATTR {
    const Vector v = at.load(rows[row]);
    return fused_multiply_add(v, v, sum);
  });
}

HWY_INLINE float inverse_rms(float squares, int64_t count, float eps) {
  return 1 / std::sqrt(squares / static_cast<float>(count) + eps);
}

// 2^x for x up to 127, within 3e-7. It is 0 below -100, so that no later product is subnormal, and NaN stays NaN.
HWY_INLINE Vector exp2(Vector x) {
  // Adding this leaves the nearest integer, plus an exponent's bias, in the low bits.
  const Vector magic = splat(0x1.8p23F + 127);
  const Vector shifted = hn::Add(x, magic);
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Bits(), shifted)));
  // The minimax polynomial on -0.5..0.5, in pairs of terms, which shortens the chain of waits.
  const Vector f = hn::Sub(x, hn::Sub(shifted, magic));
  const Vector f2 = hn::Mul(f, f);
  const Vector high = hn::MulAdd(splat(0.0013264727F), f, splat(0.009671513F));
  const Vector middle = hn::MulAdd(splat(0.055507336F), f, splat(0.24022242F));
  const Vector series = hn::MulAdd(hn::MulAdd(high, f2, middle), f2, hn::MulAdd(splat(0.693147F), f, splat(1)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-100)), hn::Mul(series, power));
}

// Its period is pi, which is taken off in two parts so that large angles lose nothing. Taylor's series does the rest.
HWY_INLINE Vector sine_squared(Vector x) {
  const Vector turns = hn::Round(hn::Mul(x, splat(std::numbers::inv_pi_v<float>)));
  x = hn::NegMulAdd(turns, splat(9.67653589793e-4F), hn::NegMulAdd(turns, splat(3.140625F), x));
  Vector series = splat(1);
  for (const float divisor : {110.0F, 72.0F, 42.0F, 20.0F, 6.0F}) {
    series = hn::NegMulAdd(hn::Mul(hn::Mul(x, x), splat(1 / divisor)), series, splat(1));
  }
  return hn::Mul(hn::Mul(x, series), hn::Mul(x, series));
}

// The normal distribution's tail is from Abramowitz and Stegun, 7.1.26, within 1e-7.
HWY_INLINE Vector gelu_erf(Vector x) {
  const Vector t =
      hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.3275911F / std::numbers::sqrt2_v<float>), splat(1)));
  Vector series = splat(0);
  for (const float term : {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = hn::Mul(hn::Add(series, splat(term / 2)), t);
  }
  const Vector tail = hn::Mul(series, exp2(hn::Mul(hn::Mul(x, x), splat(-std::numbers::log2e_v<float> / 2))));
  return hn::Mul(x, hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail)));
}

// Near 0 the quotient would lose its digits, so Taylor's series takes over.
HWY_INLINE Vector tanh(Vector x) {
  const Vector square = hn::Mul(x, x);
  Vector series = splat(62.0F / 2835);
  for (const float term : {-17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F}) series = hn::MulAdd(series, square, splat(term));
  const Vector decay = exp2(hn::Mul(hn::Abs(x), splat(-2 * std::numbers::log2e_v<float>)));
  const Vector quotient = hn::Div(hn::Sub(splat(1), decay), hn::Add(splat(1), decay));
  return hn::IfThenElse(hn::Lt(square, splat(0.09F)), hn::Mul(x, series), hn::CopySign(quotient, x));
}

HWY_INLINE Vector activated(Vector x, Activation activation) {
  constexpr float kLog2e = std::numbers::log2e_v<float>;
  if (activation == Activation::none) return x;
  if (activation == Activation::relu) return hn::IfThenZeroElse(hn::Lt(x, splat(0)), x);
  if (activation == Activation::sine_squared) return sine_squared(x);
  if (activation == Activation::gelu_erf) return gelu_erf(x);
  if (activation == Activation::tanh) return tanh(x);
  // The others are something times sigmoid(x * slope), since 1 + tanh(u) = 2 sigmoid(2u).
  constexpr float kGelu = -1.5957691F * kLog2e;
  const Vector slope = activation != Activation::gelu_tanh
                           ? splat(-kLog2e)
                           : hn::MulAdd(hn::Mul(x, x), splat(kGelu * 0.044715F), splat(kGelu));
  return hn::Div(activation == Activation::twice_sigmoid ? splat(2) : x,
                 hn::Add(splat(1), exp2(hn::Min(hn::Mul(x, slope), splat(80)))));
}

}  // namespace mutoscope::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
