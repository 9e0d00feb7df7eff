#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rounding.cpp"
#include "backends/cpu/simd/rounding.h"

#include <hwy/foreach_target.h>

#include <bit>

#include "backends/cpu/simd/vectors-inl.h"
#include "backends/eight_bit.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

using eight_bit::kBlock;
using eight_bit::Side;
using Integers = hn::RebindToSigned<Floats>;

constexpr int64_t kVectors = kBlock / kLanes;
constexpr int kStages = std::countr_zero(uint64_t{kVectors});
constexpr float kLargest = eight_bit::largest_of(DType::i8);

constexpr std::array<float, kBlock> signs_of(uint64_t flips) {
  std::array<float, kBlock> signs{};
  for (int64_t i = 0; i < kBlock; ++i) signs[i] = (flips >> i & 1) != 0 ? -1 : 1;
  return signs;
}

// The butterflies whose two channels lie in one vector. The later of a pair subtracts itself.
HWY_INLINE Vector mix_lanes(Vector v) {
  static constexpr std::array kSigns{signs_of(0xaaaa), signs_of(0xcccc), signs_of(0xf0f0), signs_of(0xff00)};
  v = hn::MulAdd(v, Whole{0}.load(kSigns[0].data()), hn::Reverse2(Floats(), v));
  v = hn::MulAdd(v, Whole{0}.load(kSigns[1].data()), hn::Shuffle1032(v));
  if constexpr (kLanes > 4) v = hn::MulAdd(v, Whole{0}.load(kSigns[2].data()), hn::SwapAdjacentBlocks(v));
  if constexpr (kLanes > 8) v = hn::MulAdd(v, Whole{0}.load(kSigns[3].data()), hn::ConcatLowerUpper(Floats(), v, v));
  return v;
}

// Magnitudes are compared as integers, among which NaN is the largest.
HWY_INLINE hn::Vec<Integers> magnitude(Vector v) { return hn::BitCast(Integers(), hn::Abs(v)); }

// Turns a row into whole blocks of `turned`, and returns its bound. The next row of the source, whose elements take
// `next_bytes` each, is fetched from memory meanwhile.
template <Side kSide>
HWY_NOINLINE float rotate(const float* row, int64_t count, float* turned, const std::byte* next, int64_t next_bytes) {
  static constexpr std::array kSigns = signs_of(eight_bit::kFlips);
  auto bound = magnitude(splat(eight_bit::kLeastBound));
  for (; count > 0; count -= kBlock, row += kBlock, turned += kBlock, next += kBlock * next_bytes) {
    prefetch(next, kBlock * next_bytes);
    if (count < kBlock) {
      std::fill(std::copy_n(row, count, turned), turned + kBlock, 0.0F);
      row = turned;
    }
    std::array<Vector, kVectors> v;
#pragma GCC unroll 16
    for (int64_t i = 0; i < kVectors; ++i)
      v[i] = mix_lanes(hn::Mul(Whole{i * kLanes}.load(row), Whole{i * kLanes}.load(kSigns.data())));
#pragma GCC unroll 4
    for (int stage = 0; stage < kStages; ++stage) {
#pragma GCC unroll 16
      for (int64_t i = 0; i < kVectors; ++i) {
        const int64_t other = i ^ (1 << stage);
        if (i < other) v[other] = hn::Sub(std::exchange(v[i], hn::Add(v[i], v[other])), v[other]);
      }
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kVectors; ++i) {
      Whole{i * kLanes}.store(v[i], turned);
      bound = hn::Max(bound, magnitude(v[i]));
      if (kSide == Side::weights) bound = hn::Max(bound, magnitude(hn::Add(v[i], hn::Reverse2(Floats(), v[i]))));
    }
  }
  return std::bit_cast<float>(hn::ReduceMax(Integers(), bound));
}

// Writes the nearest integers, plus 128 for activations, and returns their sum for weights.
template <Side kSide>
HWY_INLINE int32_t round_row(std::span<const float> turned, float bound, std::byte* bytes) {
  const hn::Repartition<int16_t, Floats> shorts;
  const hn::Repartition<int8_t, Floats> chars;
  const Vector factor = splat(kLargest / bound);
  auto sum = hn::Zero(Integers());
  const auto nearest = [&](int64_t index) HWY_ATTR {
    // Adding this leaves the nearest integer in the low bits.
    const Vector magic = splat(0x1.8p23F);
    const Vector shifted = hn::Add(hn::Mul(Whole{index}.load(turned.data()), factor), magic);
    const auto integers = hn::Sub(hn::BitCast(Integers(), shifted), hn::BitCast(Integers(), magic));
    if (kSide == Side::weights) sum = hn::Add(sum, integers);
    return integers;
  };
  for (int64_t i = 0; i < std::ssize(turned); i += 4 * kLanes) {
    const auto values =
        hn::OrderedDemote2To(chars, hn::OrderedDemote2To(shorts, nearest(i), nearest(i + kLanes)),
                             hn::OrderedDemote2To(shorts, nearest(i + 2 * kLanes), nearest(i + 3 * kLanes)));
    hn::StoreU(kSide == Side::weights ? values : hn::Xor(values, hn::Set(chars, -128)), chars,
               reinterpret_cast<int8_t*>(bytes + i));
  }
  return std::isfinite(bound) ? hn::ReduceSum(Integers(), sum) : 0;
}

// An infinite bound gives no scale either.
HWY_INLINE float scale_for(float bound, float divisor) {
  return std::isfinite(bound) ? bound / divisor : std::numeric_limits<float>::quiet_NaN();
}

void round_activations(const Tensor& x, const Tensor& y) {
  const int64_t depth = x.size(1);
  std::vector<float> turned(round_up(depth, kBlock));
  FloatRows rows(x);
  std::byte* bytes = y.data();
  for (int64_t i = 0; i < x.size(0); ++i, bytes += y.stride(0)) {
    const float bound = rotate<Side::activations>(rows[i], depth, turned.data(), x.row(i + 1), size_of(x.dtype()));
    round_row<Side::activations>(turned, bound, bytes);
    const float scale = scale_for(bound, kLargest);
    std::memcpy(bytes + turned.size(), &scale, sizeof scale);
  }
}

void round_weights(const Tensor& x, const Tensor& y, const ColumnScales& scales) {
  std::vector<float> turned(y.size(1));
  FloatRows rows(x);
  for (int64_t i = 0; i < x.size(0); ++i) {
    const float bound = rotate<Side::weights>(rows[i], x.size(1), turned.data(), x.row(i + 1), size_of(x.dtype()));
    scales.offsets[i] = 128 * round_row<Side::weights>(turned, bound, y.row(i));
    scales.factors[i] = scale_for(bound, kLargest * kBlock);
  }
}

}  // namespace
}  // namespace mutoscope::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mutoscope::simd {

HWY_EXPORT(round_activations);
HWY_EXPORT(round_weights);

void round_activations(const Tensor& x, const Tensor& y) { HWY_DYNAMIC_DISPATCH(round_activations)(x, y); }

void round_weights(const Tensor& x, const Tensor& y, const ColumnScales& scales) {
  HWY_DYNAMIC_DISPATCH(round_weights)(x, y, scales);
}

}  // namespace mutoscope::simd
#endif
