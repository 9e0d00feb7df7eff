#include "backends/cpu/pairs.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <array>
#include <cstring>

#define MUTOSCOPE_PAIRS __attribute__((target("avx512f,avx512bf16")))

namespace mutoscope::pairs {
namespace {

// A block of 6 rows by one panel takes 24 of the 32 registers.
constexpr int kRows = 6;
constexpr int kVectors = 4;
constexpr int64_t kLanes = kPanel / kVectors;
constexpr int64_t kPairBytes = 4;
constexpr int64_t kPanelPairBytes = kPanel * kPairBytes;
// This much of a tile's rows stays in the core's own cache while all the panels pass. The sums carry over in c, so it
// changes no bit.
constexpr int64_t kChunkPairs = 256;

// A vector type loses its attributes as a template's argument.
struct Sums {
  __m512 lanes;
};

MUTOSCOPE_PAIRS inline void add_pairs(__m512i left, __m512i right, Sums& sums) {
  sums.lanes = _mm512_dpbf16_ps(sums.lanes, reinterpret_cast<__m512bh>(left), reinterpret_cast<__m512bh>(right));
}

MUTOSCOPE_PAIRS inline __m512i broadcast_pair(const std::byte* pair) {
  int32_t bits = 0;
  std::memcpy(&bits, pair, sizeof bits);
  return _mm512_set1_epi32(bits);
}

struct Block {
  const std::byte* a;
  int64_t a_stride;  // in bytes
  const std::byte* panel;
  int64_t pairs;
  float* c;
  int64_t c_stride;
  bool accumulate;
};

// `ahead` is fetched from memory a little at a time, at a pace that covers a chunk in 96 rows.
template <int Rows>
MUTOSCOPE_PAIRS inline void multiply_block(const Block& block, const std::byte*& ahead) {
  const auto place_of = [&](int i) { return block.c + i / kVectors * block.c_stride + i % kVectors * kLanes; };
  std::array<Sums, size_t{Rows} * kVectors> sums;
#pragma GCC unroll 24
  for (int i = 0; i < Rows * kVectors; ++i)
    sums[i].lanes = block.accumulate ? _mm512_loadu_ps(place_of(i)) : _mm512_setzero_ps();

  const std::byte* a = block.a;
  const std::byte* panel = block.panel;
  for (int64_t k = 0; k < block.pairs; ++k, a += kPairBytes, panel += kPanelPairBytes, ahead += kPanelPairBytes / 16) {
    __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 6
    for (int i = 0; i < Rows; ++i) {
      const __m512i left = broadcast_pair(a + i * block.a_stride);
#pragma GCC unroll 4
      for (int j = 0; j < kVectors; ++j)
        add_pairs(left, _mm512_loadu_si512(panel + j * kLanes * kPairBytes), sums[i * kVectors + j]);
    }
  }

#pragma GCC unroll 24
  for (int i = 0; i < Rows * kVectors; ++i) _mm512_storeu_ps(place_of(i), sums[i].lanes);
}

// Multiplies all rows by a chunk of one panel, in blocks as tall as will fit.
template <int Rows>
MUTOSCOPE_PAIRS __attribute__((noinline, flatten)) void multiply_chunk(Block block, int64_t rows,
                                                                       const std::byte* next_chunk) {
  for (; rows >= Rows; rows -= Rows) {
    multiply_block<Rows>(block, next_chunk);
    block.a += Rows * block.a_stride;
    block.c += Rows * block.c_stride;
  }
  if constexpr (Rows > 1) {
    if (rows > 0) multiply_chunk<Rows - 1>(block, rows, next_chunk);
  }
}

MUTOSCOPE_PAIRS void spin(int64_t rounds) {
  const __m512i values = _mm512_set1_epi32(0x3f35bf4d);  // 0.71 and -0.80
  std::array<Sums, size_t{kRows} * kVectors> chains;
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kVectors; ++i) chains[i].lanes = _mm512_set1_ps(static_cast<float>(i));
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 24
    for (Sums& chain : chains) add_pairs(values, values, chain);
  }
#pragma GCC unroll 24
  for (const Sums chain : chains) asm volatile("" : : "v"(chain.lanes));
}

}  // namespace

bool is_supported() { return __builtin_cpu_supports("avx512bf16"); }

void multiply(const Tensor& a, const std::byte* panels, const Tensor& c, bool accumulate) {
  const int64_t depth = a.size(1);
  const int64_t element = size_of(DType::bf16);
  // What lies there might be NaN, which b's zeros would not cancel.
  if (depth % 2 != 0) {
    for (int64_t row = 0; row < a.size(0); ++row) std::memset(a.row(row) + depth * element, 0, element);
  }
  const int64_t pairs = ceil_div(depth, 2);
  const int64_t panel_count = ceil_div(c.size(1), kPanel);
  const auto start_of = [=](int64_t panel, int64_t pair) {
    return panels + (panel * round_up(depth, kDepthUnit) / 2 + pair) * kPanelPairBytes;
  };
  for (int64_t pair = 0; pair < pairs; pair += kChunkPairs) {
    const bool is_deepest = pair + kChunkPairs >= pairs;
    // A linear layer's next block of columns follows this one.
    const std::byte* after_panels = is_deepest ? start_of(panel_count, 0) : start_of(0, pair + kChunkPairs);
    for (int64_t panel = 0; panel < panel_count; ++panel) {
      const Block block{.a = a.data() + pair * kPairBytes,
                        .a_stride = a.stride(0) * element,
                        .panel = start_of(panel, pair),
                        .pairs = std::min(kChunkPairs, pairs - pair),
                        .c = reinterpret_cast<float*>(c.data()) + panel * kPanel,
                        .c_stride = c.stride(0),
                        .accumulate = accumulate || pair > 0};
      multiply_chunk<kRows>(block, a.size(0), panel + 1 < panel_count ? start_of(panel + 1, pair) : after_panels);
    }
  }
}

double spin_multipliers(double flops) {
  constexpr double kFlopsPerRound = 4.0 * kRows * kPanel;
  const auto rounds = static_cast<int64_t>(flops / kFlopsPerRound);
  spin(rounds);
  return kFlopsPerRound * static_cast<double>(rounds);
}

}  // namespace mutoscope::pairs

#else

#include <stdexcept>

namespace mutoscope::pairs {

bool is_supported() { return false; }
void multiply(const Tensor&, const std::byte*, const Tensor&, bool) {
  throw std::logic_error("there is no AVX-512 here");
}
double spin_multipliers(double) { throw std::logic_error("there is no AVX-512 here"); }

}  // namespace mutoscope::pairs

#endif
