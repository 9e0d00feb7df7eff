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

// The next two are quantized::convrot_butterfly, on four vectors and on each four neighbours within one.
HWY_INLINE void convrot_vectors(Vector& a, Vector& b, Vector& c, Vector& d) {
  const Vector first_sum = hn::Add(a, b);
  const Vector first_difference = hn::Sub(a, b);
  const Vector second_sum = hn::Add(c, d);
  const Vector second_difference = hn::Sub(c, d);
  a = hn::Add(first_sum, second_difference);
  b = hn::Sub(first_sum, second_difference);
  c = hn::Add(second_sum, first_difference);
  d = hn::Sub(second_sum, first_difference);
}

HWY_INLINE Vector convrot_neighbours(Vector v) {
  static constexpr std::array kSigns = signs_of(0xaaaa);
  const Vector signs = Whole{0}.load(kSigns.data());
  v = hn::MulAdd(v, signs, hn::Reverse2(Floats(), v));
  return hn::MulAdd(hn::Per4LaneBlockShuffle<1, 1, 3, 3>(v), signs, hn::DupEven(v));
}

// The same at a distance of 4, on the 16 channels from `v` on. The vectors' blocks of four lanes are a, b, c and d.
HWY_INLINE void convrot_quads(Vector* v) {
  if constexpr (kLanes == 4) {
    convrot_vectors(v[0], v[1], v[2], v[3]);
  } else if constexpr (kLanes == 8) {
    const Vector a_c = hn::ConcatLowerLower(Floats(), v[1], v[0]);
    const Vector b_d = hn::ConcatUpperUpper(Floats(), v[1], v[0]);
    const Vector sums = hn::Add(a_c, b_d);
    const Vector differences = hn::SwapAdjacentBlocks(hn::Sub(a_c, b_d));
    const Vector added = hn::Add(sums, differences);
    const Vector subtracted = hn::Sub(sums, differences);
    v[0] = hn::ConcatLowerLower(Floats(), subtracted, added);
    v[1] = hn::ConcatUpperUpper(Floats(), subtracted, added);
  } else {
    static constexpr std::array kSigns = signs_of(0xf0f0);
    static constexpr std::array<int32_t, 16> kSums{0, 1, 2, 3, 0, 1, 2, 3, 8, 9, 10, 11, 8, 9, 10, 11};
    static constexpr std::array<int32_t, 16> kDifferences{12, 13, 14, 15, 12, 13, 14, 15, 4, 5, 6, 7, 4, 5, 6, 7};
    const Vector signs = Whole{0}.load(kSigns.data());
    const Vector mixed = hn::MulAdd(v[0], signs, hn::SwapAdjacentBlocks(v[0]));
    v[0] = hn::MulAdd(hn::TableLookupLanes(mixed, hn::SetTableIndices(Floats(), kDifferences.data())), signs,
                      hn::TableLookupLanes(mixed, hn::SetTableIndices(Floats(), kSums.data())));
  }
}

// Distances 1, 4 and 16 stay in the registers. `turned` may be `row`. `next` is as for `rotate`.
HWY_NOINLINE void convrot_into(const float* row, std::span<float> turned, int64_t group, const std::byte* next,
                               int64_t next_bytes) {
  if (group < kBlock) {
    if (row != turned.data()) std::copy_n(row, turned.size(), turned.begin());
    return mutoscope::convrot(turned, group);
  }
  constexpr int64_t kQuarter = kVectors / 4;
  const int64_t count = std::ssize(turned);
  for (int64_t start = 0; start < count; start += kBlock) {
    prefetch(next + start * next_bytes, kBlock * next_bytes);
    std::array<Vector, kVectors> v;
#pragma GCC unroll 16
    for (int64_t i = 0; i < kVectors; ++i) v[i] = convrot_neighbours(Whole{start + i * kLanes}.load(row));
#pragma GCC unroll 4
    for (int64_t i = 0; i < kVectors; i += kQuarter) convrot_quads(&v[i]);
#pragma GCC unroll 4
    for (int64_t i = 0; i < kQuarter; ++i)
      convrot_vectors(v[i], v[i + kQuarter], v[i + 2 * kQuarter], v[i + 3 * kQuarter]);
#pragma GCC unroll 16
    for (int64_t i = 0; i < kVectors; ++i) Whole{start + i * kLanes}.store(v[i], turned.data());
  }
  for (int64_t distance = kBlock; distance < group; distance *= 4) {
    for (float* run = turned.data(); run < turned.data() + count; run += 4 * distance) {
      for (float* first = run; first < run + distance; first += kLanes) {
        std::array<Vector, 4> v;
#pragma GCC unroll 4
        for (int64_t i = 0; i < 4; ++i) v[i] = Whole{i * distance}.load(first);
        convrot_vectors(v[0], v[1], v[2], v[3]);
#pragma GCC unroll 4
        for (int64_t i = 0; i < 4; ++i) Whole{i * distance}.store(v[i], first);
      }
    }
  }
}

void convrot(std::span<float> row, int64_t group) {
  convrot_into(row.data(), row, group, reinterpret_cast<const std::byte*>(row.data()), 0);
}

// It covers each sum of a pair too. The row is whole blocks.
HWY_INLINE float bound_of_pairs(std::span<const float> row) {
  auto bound = magnitude(splat(eight_bit::kLeastBound));
  for (int64_t i = 0; i < std::ssize(row); i += 2 * kLanes) {
    const Vector first = Whole{i}.load(row.data());
    const Vector second = Whole{i + kLanes}.load(row.data());
    const Vector pairs = hn::Add(hn::OddEven(second, first), hn::Reverse2(Floats(), hn::OddEven(first, second)));
    bound = hn::Max(bound, hn::Max(hn::Max(magnitude(first), magnitude(second)), magnitude(pairs)));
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

void round_for_stored(const Tensor& x, int64_t rotation, const Tensor& y, bool swapped) {
  const int64_t depth = x.size(1);
  std::vector<float> turned(round_up(depth, kBlock));
  FloatRows rows(x);
  std::byte* bytes = y.data();
  for (int64_t i = 0; i < x.size(0); ++i, bytes += y.stride(0)) {
    convrot_into(rows[i], std::span(turned).first(depth), rotation, x.row(i + 1), size_of(x.dtype()));
    const float bound = bound_of_pairs(turned);
    const float scale = scale_for(bound, kLargest);
    std::memcpy(bytes + turned.size(), &scale, sizeof scale);
    if (swapped) {
      const int32_t offset = 128 * round_row<Side::weights>(turned, bound, bytes);
      std::memcpy(bytes + turned.size() + sizeof scale, &offset, sizeof offset);
    } else {
      round_row<Side::activations>(turned, bound, bytes);
    }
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
HWY_EXPORT(round_for_stored);
HWY_EXPORT(convrot);

void round_for_stored(const Tensor& x, int64_t rotation, const Tensor& y, bool swapped) {
  HWY_DYNAMIC_DISPATCH(round_for_stored)(x, rotation, y, swapped);
}

void convrot(std::span<float> row, int64_t group) { HWY_DYNAMIC_DISPATCH(convrot)(row, group); }

void round_activations(const Tensor& x, const Tensor& y) { HWY_DYNAMIC_DISPATCH(round_activations)(x, y); }

void round_weights(const Tensor& x, const Tensor& y, const ColumnScales& scales) {
  HWY_DYNAMIC_DISPATCH(round_weights)(x, y, scales);
}

}  // namespace mutoscope::simd
#endif
