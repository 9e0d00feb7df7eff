// The int8 matmul. The right side lies in the order of its use: [panel, depth / 4, column, 4].
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/integers.cpp"
#include "backends/cpu/simd/integers.h"

#include <hwy/foreach_target.h>
#include <hwy/nanobenchmark.h>

#include "backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

using Sums = hn::Vec<Integers>;

// A lane multiplies this many channels at once.
constexpr int64_t kQuad = 4;
constexpr int kRows = 6;
constexpr int kVectors = HWY_REGISTERS >= 32 ? 4 : 2;
constexpr int64_t kPanel = kVectors * kLanes;
constexpr bool kVnni = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;

bool reaches_vnni() { return kVnni; }

// Adds four products of unsigned and signed bytes to each lane.
HWY_INLINE void add_quads(Sums unsigned_side, Sums signed_side, Sums& sums) {
  const auto left = hn::BitCast(hn::Repartition<uint8_t, Floats>(), unsigned_side);
  const auto right = hn::BitCast(hn::Repartition<int8_t, Floats>(), signed_side);
  if constexpr (kVnni) {
    sums = hn::SumOfMulQuadAccumulate(Integers(), left, right, sums);
  } else {
    // The signed side's bound keeps the 16-bit sums of pairs from saturating.
    const hn::Repartition<int16_t, Floats> shorts;
    const auto pairs = hn::SatWidenMulPairwiseAdd(shorts, left, right);
    sums = hn::Add(sums, hn::WidenMulPairwiseAdd(Integers(), pairs, hn::Set(shorts, 1)));
  }
#if HWY_ARCH_X86
  // Otherwise GCC makes all the products before it adds any, and runs out of registers.
  asm("" : "+v"(sums.raw));
#endif
}

// Four columns are transposed at a time, four quads of each.
void pack_integers(const Tensor& x, std::byte* panels, bool swapped) {
  const hn::FixedTag<uint32_t, 4> four;
  const auto flips = hn::Set(four, swapped ? 0x80808080U : 0);
  const int64_t quads = x.size(1) / kQuad;
  for (int64_t first = 0; first < round_up(x.size(0), kPanel); first += 4) {
    // The columns past the last repeat it, and their sums are never used.
    std::array<const uint32_t*, 4> columns{};
    for (int i = 0; i < 4; ++i) columns[i] = row_as<uint32_t>(x, std::min(first + i, x.size(0) - 1));
    uint32_t* square = reinterpret_cast<uint32_t*>(panels) + first / kPanel * kPanel * quads + first % kPanel;
    for (int64_t k = 0; k < quads; k += 4, square += 4 * kPanel) {
      const auto column = [&](int i) HWY_ATTR { return hn::Xor(hn::LoadU(four, columns[i] + k), flips); };
      store_transposed(four, {column(0), column(1), column(2), column(3)}, square, kPanel);
    }
  }
}

void offsets_of(const Tensor& x, int32_t* offsets) {
  const Sums ones = hn::Set(Integers(), 0x01010101);
  for (int64_t i = 0; i < x.size(0); ++i) {
    const auto* quads = row_as<int32_t>(x, i);
    Sums sums = hn::Zero(Integers());
    for (int64_t k = 0, count = x.size(1) / kQuad; k < count; k += kLanes)
      add_quads(ones, hn::LoadU(Integers(), quads + k), sums);
    offsets[i] = 128 * hn::ReduceSum(Integers(), sums);
  }
}

template <typename T>
HWY_INLINE T read(const std::byte* bytes) {
  T value{};
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

// Finishes the vector of a row of c that starts `at`.
HWY_INLINE void store_scaled(Sums sums, Whole at, const ColumnScales& scales, float row_scale, bool accumulate,
                             float* c) {
  const Sums exact = hn::Sub(sums, hn::LoadU(Integers(), scales.offsets + at.index));
  const Vector value = hn::Mul(hn::Mul(hn::ConvertTo(Floats(), exact), at.load(scales.factors)), splat(row_scale));
  at.store(accumulate ? hn::Add(value, at.load(c)) : value, c);
}

struct Block {
  const std::byte* a;
  int64_t a_stride;
  int64_t depth;
  const std::byte* panel;
  ColumnScales scales;
  float* c;
  int64_t c_stride;
  bool accumulate;
};

// `ahead` is fetched from memory a little at a time, at a pace that covers a panel in 96 rows.
template <int Rows, bool Swapped>
HWY_INLINE void multiply_block(const Block& block, const std::byte*& ahead) {
  std::array<Sums, size_t{Rows} * kVectors> sums;
#pragma GCC unroll 24
  for (Sums& sum : sums) sum = hn::Zero(Integers());

  const auto* panel = reinterpret_cast<const int32_t*>(block.panel);
  for (const std::byte* a = block.a; a < block.a + block.depth; a += kQuad, panel += kPanel, ahead += kPanel / 4) {
    if constexpr (kVnni) __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const Sums left = hn::Set(Integers(), read<int32_t>(a + i * block.a_stride));
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j) {
        const Sums right = hn::LoadU(Integers(), panel + j * kLanes);
        add_quads(Swapped ? right : left, Swapped ? left : right, sums[i * kVectors + j]);
      }
    }
  }

#pragma GCC unroll 24
  for (int i = 0; i < Rows * kVectors; ++i) {
    const int64_t row = i / kVectors;
    const std::byte* after = block.a + row * block.a_stride + block.depth;
    const Sums sum = Swapped ? hn::Sub(sums[i], hn::Set(Integers(), read<int32_t>(after + sizeof(float)))) : sums[i];
    store_scaled(sum, {i % kVectors * kLanes}, block.scales, read<float>(after), block.accumulate,
                 block.c + row * block.c_stride);
  }
}

// Multiplies all rows by one panel, in blocks as tall as will fit.
template <int Rows, bool Swapped>
HWY_NOINLINE HWY_FLATTEN void multiply_panel(Block block, int64_t rows, const std::byte* next_panel) {
  for (; rows >= Rows; rows -= Rows) {
    multiply_block<Rows, Swapped>(block, next_panel);
    block.a += Rows * block.a_stride;
    block.c += Rows * block.c_stride;
  }
  if constexpr (Rows > 1) {
    if (rows > 0) multiply_panel<Rows - 1, Swapped>(block, rows, next_panel);
  }
}

int64_t depth_of(const Tensor& activations) { return activations.size(1) - size_of(DType::f32); }

void multiply_integers(const Tensor& activations, const std::byte* panels, const ColumnScales& scales, const Tensor& c,
                       bool accumulate, bool swapped) {
  const int64_t depth = depth_of(activations) - (swapped ? size_of(DType::i32) : 0);
  // VNNI never needs the sides swapped.
  const auto multiply = swapped ? multiply_panel<kRows, !kVnni> : multiply_panel<kRows, false>;
  for (int64_t n = 0; n < c.size(1); n += kPanel) {
    multiply({.a = activations.data(),
              .a_stride = activations.stride(0),
              .depth = depth,
              .panel = panels + n * depth,
              .scales = {scales.factors + n, scales.offsets + n},
              .c = row_as<float>(c) + n,
              .c_stride = c.stride(0),
              .accumulate = accumulate},
             c.size(0), panels + (n + kPanel) * depth);
  }
}

void scale_sums(const Tensor& activations, const Tensor& sums, const ColumnScales& scales, const Tensor& c,
                bool accumulate) {
  const int64_t columns = c.size(1);
  const auto* sum = row_as<int32_t>(sums);
  auto* result = row_as<float>(c);
  const std::byte* scale = activations.data() + depth_of(activations);
  for (int64_t i = 0; i < c.size(0);
       ++i, sum += sums.stride(0), result += c.stride(0), scale += activations.stride(0)) {
    const auto row_scale = read<float>(scale);
    for (int64_t j = 0; j < columns; j += kLanes)
      store_scaled(hn::LoadU(Integers(), sum + j), {j}, scales, row_scale, accumulate, result);
  }
}

double spin_integer_multipliers() {
  constexpr int kChains = 12;
  constexpr int64_t kRounds = int64_t{1} << 22;
  const Sums weights = hn::Set(Integers(), hwy::Unpredictable1());
  std::array<Sums, kChains> chains;
#pragma GCC unroll 12
  for (int i = 0; i < kChains; ++i) chains[i] = hn::Set(Integers(), i);
  for (int64_t round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (Sums& chain : chains) add_quads(chain, weights, chain);
  }
#pragma GCC unroll 12
  for (const Sums chain : chains) hwy::PreventElision(hn::GetLane(chain));
  return 2.0 * kRounds * kChains * kLanes * kQuad;
}

}  // namespace
}  // namespace mutoscope::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mutoscope::simd {

HWY_EXPORT(reaches_vnni);
HWY_EXPORT(pack_integers);
HWY_EXPORT(offsets_of);
HWY_EXPORT(multiply_integers);
HWY_EXPORT(scale_sums);
HWY_EXPORT(spin_integer_multipliers);

bool reaches_vnni() { return HWY_DYNAMIC_DISPATCH(reaches_vnni)(); }

void pack_integers(const Tensor& x, std::byte* panels, bool swapped) {
  HWY_DYNAMIC_DISPATCH(pack_integers)(x, panels, swapped);
}

void offsets_of(const Tensor& x, int32_t* offsets) { HWY_DYNAMIC_DISPATCH(offsets_of)(x, offsets); }

void multiply_integers(const Tensor& activations, const std::byte* panels, const ColumnScales& scales, const Tensor& c,
                       bool accumulate, bool swapped) {
  HWY_DYNAMIC_DISPATCH(multiply_integers)(activations, panels, scales, c, accumulate, swapped);
}

void scale_sums(const Tensor& activations, const Tensor& sums, const ColumnScales& scales, const Tensor& c,
                bool accumulate) {
  HWY_DYNAMIC_DISPATCH(scale_sums)(activations, sums, scales, c, accumulate);
}

double spin_integer_multipliers() { return HWY_DYNAMIC_DISPATCH(spin_integer_multipliers)(); }

}  // namespace mutoscope::simd
#endif
