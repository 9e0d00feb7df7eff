#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/block_softmax.cpp"
#include "backends/cpu/simd/block_softmax.h"

#include <hwy/foreach_target.h>

#include "backends/cpu/simd/vectors-inl.h"
#include "backends/eight_bit.h"

HWY_BEFORE_NAMESPACE();
namespace mutoscope::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kQueries = WordProduct::kColumns;
// This many vectors of queries go through the keys together, so that no sum waits for the one before it.
constexpr int kTogether = HWY_REGISTERS >= 32 ? 4 : 2;
// A weight may be this many powers of 2 above 1 before the reference moves. After the first keys it seldom does.
constexpr float kHeadroom = 8;

using Vectors = std::array<Vector, kTogether>;

// `body` gets the index and the position of each vector of queries from `first` on.
template <typename Body>
HWY_INLINE void for_together(int64_t first, Body body) {
#pragma GCC unroll 4
  for (int i = 0; i < kTogether; ++i) body(i, Whole{first + i * kLanes});
}

HWY_INLINE Vectors all_of(float value) {
  Vectors vectors;
  for_together(0, [&](int i, Whole) HWY_ATTR { vectors[i] = splat(value); });
  return vectors;
}

// These are minimax polynomials for 2^x on 0..1, highest term first. They are within 8e-5 and 2e-3, which is less than
// rounding to bf16 and to 8 bits costs.
constexpr std::array kCubic{0.078024523F, 0.22606716F, 0.69583354F, 0.99992522F};
constexpr std::array kQuadratic{0.33718944F, 0.65763628F, 1.0017247F};

// The result is at least about 2^-100, so that no product is subnormal, and NaN stays NaN.
template <size_t kTerms>
HWY_INLINE Vector rough_exp2(Vector x, const std::array<float, kTerms>& terms) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  x = Vector{_mm512_max_ps(splat(-100).raw, x.raw)};
  const Vector fraction{_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
#else
  x = hn::IfThenElse(hn::Lt(x, splat(-100)), splat(-100), x);
  const Vector fraction = hn::Sub(x, hn::Floor(x));
#endif
  Vector series = splat(terms[0]);
#pragma GCC unroll 3
  for (size_t i = 1; i < kTerms; ++i) series = hn::MulAdd(series, fraction, splat(terms[i]));
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  return Vector{_mm512_scalef_ps(series.raw, x.raw)};
#else
  const Vector biased = hn::Add(hn::Floor(x), splat(0x1.8p23F + 127));
  return hn::Mul(series, hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(Bits(), biased))));
#endif
}

// The reference moves up to `top` where that is too far above it. No query's result depends on its neighbours.
HWY_NOINLINE void raise_reference(Vector top, Whole at, BlockSoftmax& state) {
  const Vector before = at.load(state.reference.data());
  const auto moves = hn::Gt(top, hn::Add(before, splat(kHeadroom)));
  if (hn::AllFalse(Floats(), moves)) return;
  const Vector shrink = hn::IfThenElse(moves, exp2(hn::Sub(before, top)), splat(1));
  at.store(hn::IfThenElse(moves, top, before), state.reference.data());
  at.store(hn::Mul(at.load(state.total.data()), shrink), state.total.data());
  for (float* row = state.output; row < state.output + state.dim * kQueries; row += kQueries)
    at.store(hn::Mul(at.load(row), shrink), row);
}

// Ties round up, and a NaN may be lost, which the total still keeps.
HWY_INLINE hn::Vec<Bits> as_pair(Vector low, Vector high) {
  const auto rounded = [](Vector v) HWY_ATTR { return hn::Add(hn::BitCast(Bits(), v), hn::Set(Bits(), 0x8000)); };
  return hn::OrAnd(hn::ShiftRight<16>(rounded(low)), rounded(high), hn::Set(Bits(), 0xffff0000));
}

template <typename T>
HWY_NOINLINE HWY_FLATTEN void weigh_as(const float* scores, int64_t keys, BlockSoftmax& state, uint32_t* weights) {
  const float* end = scores + keys * kQueries;
  const Vector scale = splat(state.scales[0]);
  for (int64_t first = 0; first < kQueries; first += kTogether * kLanes) {
    Vectors top = all_of(-std::numeric_limits<float>::infinity());
    for (const float* row = scores; row < end; row += 2 * kQueries) {
      for_together(first, [&](int i, Whole at)
                              HWY_ATTR { top[i] = hn::Max(top[i], hn::Max(at.load(row), at.load(row + kQueries))); });
    }
    Vectors reference;
    for_together(first, [&](int i, Whole at) HWY_ATTR { raise_reference(hn::Mul(top[i], scale), at, state); });
    for_together(first, [&](int i, Whole at) HWY_ATTR { reference[i] = at.load(state.reference.data()); });

    Vectors sums = all_of(0);
    uint32_t* words = weights;
    for (const float* row = scores; row < end; row += 2 * kQueries, words += sizeof(T) / 2 * kQueries) {
      for_together(first, [&](int i, Whole at) HWY_ATTR {
        const auto weight_of = [&](const float* key) HWY_ATTR {
          const Vector x = hn::MulSub(at.load(key), scale, reference[i]);
          return std::is_same_v<T, float> ? exp2(x) : rough_exp2(x, kCubic);
        };
        const Vector even = weight_of(row);
        const Vector odd = weight_of(row + kQueries);
        sums[i] = hn::Add(sums[i], hn::Add(even, odd));
        if constexpr (std::is_same_v<T, float>) {
          hn::Store(hn::BitCast(Bits(), even), Bits(), words + at.index);
          hn::Store(hn::BitCast(Bits(), odd), Bits(), words + kQueries + at.index);
        } else {
          hn::Store(as_pair(even, odd), Bits(), words + at.index);
        }
      });
    }
    for_together(first, [&](int i, Whole at)
                            HWY_ATTR { at.store(hn::Add(at.load(state.total.data()), sums[i]), state.total.data()); });
  }
}

void weigh_floats(const float* scores, int64_t keys, BlockSoftmax& state, DType type, uint32_t* weights) {
  (type == DType::f32 ? weigh_as<float> : weigh_as<Bf16>)(scores, keys, state, weights);
}

// The sums become scores plus the logs of the values' scales. The result is the largest of those.
HWY_INLINE Vectors scale_integers(float* row, std::span<const KeyScales* const> blocks, int64_t first,
                                  const PerRow& query_scales) {
  Vectors scales;
  for_together(first, [&](int i, Whole at) HWY_ATTR { scales[i] = at.load(query_scales.data()); });
  Vectors top = all_of(-std::numeric_limits<float>::infinity());
  for (const KeyScales* block : blocks) {
    for (int64_t key = 0; key < kQueries; ++key, row += kQueries) {
      const Vector factor = splat(block->factors[key]);
      const Vector offset = splat(block->offsets[key]);
      const Vector log_scale = splat(block->log_value_scales[key]);
      for_together(first, [&](int i, Whole at) HWY_ATTR {
        const Vector sum = hn::ConvertTo(Floats(), hn::BitCast(Integers(), at.load(row)));
        const Vector score = hn::MulAdd(hn::MulAdd(sum, factor, offset), scales[i], log_scale);
        top[i] = hn::Max(top[i], score);
        at.store(score, row);
      });
    }
  }
  return top;
}

HWY_FLATTEN PerRow weigh_integers(float* sums, std::span<const KeyScales* const> blocks, int largest,
                                  BlockSoftmax& state, uint32_t* weights) {
  // The polynomial is a little above 1 at 0, and the largest weight must still be a byte.
  const float unit = static_cast<float>(largest) - 0.5F;
  const std::array terms{unit * kQuadratic[0], unit * kQuadratic[1], unit * kQuadratic[2]};
  PerRow units;
  for (int64_t first = 0; first < kQueries; first += kTogether * kLanes) {
    const Vectors top = scale_integers(sums, blocks, first, state.scales);
    Vectors totals = all_of(0);
    const float* row = sums;
    uint32_t* words = weights;
    for (const KeyScales* block : blocks) {
      for (int64_t key = 0; key < kQueries; key += 4, row += 4 * kQueries, words += kQueries) {
        for_together(first, [&](int i, Whole at) HWY_ATTR {
          const auto byte_of = [&](int64_t next) HWY_ATTR {
            const Vector weight = rough_exp2(hn::Sub(at.load(row + next * kQueries), top[i]), terms);
            totals[i] = hn::MulAdd(weight, splat(block->inverse_value_scales[key + next]), totals[i]);
            // Adding this leaves the nearest integer in the low byte, and two bytes of zeros above it.
            return hn::BitCast(Bits(), hn::Add(weight, splat(0x1p23F)));
          };
          const auto low = byte_of(0);
          const auto two = hn::OrAnd(hn::ShiftLeft<8>(byte_of(1)), low, hn::Set(Bits(), 0xff));
          const auto three = hn::Or(two, hn::ShiftLeft<16>(byte_of(2)));
          hn::Store(hn::Or(three, hn::ShiftLeft<24>(byte_of(3))), Bits(), words + at.index);
        });
      }
    }
    for_together(first, [&](int i, Whole at) HWY_ATTR {
      raise_reference(top[i], at, state);
      const Vector worth = hn::Div(exp2(hn::Sub(top[i], at.load(state.reference.data()))), splat(unit));
      at.store(hn::MulAdd(totals[i], worth, at.load(state.total.data())), state.total.data());
      at.store(worth, units.data());
    });
  }
  return units;
}

void add_integer_sums(const float* sums, const PerRow& units, BlockSoftmax& state) {
  for (int64_t first = 0; first < kQueries; first += kTogether * kLanes) {
    Vectors worth;
    for_together(first, [&](int i, Whole at) HWY_ATTR { worth[i] = at.load(units.data()); });
    float* output = state.output;
    for (const float *row = sums, *end = sums + state.dim * kQueries; row < end; row += kQueries, output += kQueries) {
      for_together(first, [&](int i, Whole at) HWY_ATTR {
        const Vector sum = hn::ConvertTo(Floats(), hn::BitCast(Integers(), at.load(row)));
        at.store(hn::MulAdd(sum, worth[i], at.load(output)), output);
      });
    }
  }
}

// A Hadamard matrix is its own inverse, apart from a factor that the values' scales have. The signs change last.
void finish_block(BlockSoftmax& state, bool rotated) {
  float* output = state.output;
  for (Whole at{0}; at.index < kQueries; at.index += kLanes) {
    for (int64_t distance = 1; rotated && distance < eight_bit::kBlock; distance *= 2) {
      for (int64_t channel = 0; channel < state.dim; channel = (channel + 1 + distance) & ~distance) {
        float* upper = output + channel * kQueries;
        float* lower = upper + distance * kQueries;
        const Vector a = at.load(upper);
        at.store(hn::Add(a, at.load(lower)), upper);
        at.store(hn::Sub(a, at.load(lower)), lower);
      }
    }
    const Vector share = hn::Div(splat(1), at.load(state.total.data()));
    for (int64_t channel = 0; channel < state.dim; ++channel) {
      const bool flips = rotated && (eight_bit::kFlips >> channel % eight_bit::kBlock & 1) != 0;
      float* row = output + channel * kQueries;
      at.store(hn::Mul(at.load(row), flips ? hn::Neg(share) : share), row);
    }
  }
}

}  // namespace
}  // namespace mutoscope::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace mutoscope::simd {

HWY_EXPORT(weigh_floats);
HWY_EXPORT(weigh_integers);
HWY_EXPORT(add_integer_sums);
HWY_EXPORT(finish_block);

void weigh_floats(const float* scores, int64_t keys, BlockSoftmax& state, DType type, uint32_t* weights) {
  HWY_DYNAMIC_DISPATCH(weigh_floats)(scores, keys, state, type, weights);
}

PerRow weigh_integers(float* sums, std::span<const KeyScales* const> blocks, int largest, BlockSoftmax& state,
                      uint32_t* weights) {
  return HWY_DYNAMIC_DISPATCH(weigh_integers)(sums, blocks, largest, state, weights);
}

void add_integer_sums(const float* sums, const PerRow& units, BlockSoftmax& state) {
  HWY_DYNAMIC_DISPATCH(add_integer_sums)(sums, units, state);
}

void finish_block(BlockSoftmax& state, bool rotated) { HWY_DYNAMIC_DISPATCH(finish_block)(state, rotated); }

}  // namespace mutoscope::simd
#endif
