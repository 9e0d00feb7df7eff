#pragma once

#include <array>

#include "backends/cpu/word_product.h"

// The online softmax of a block of 64 queries, in powers of 2. Scores are f32 [keys, 64], so a lane is a query, and no
// maximum or sum crosses the lanes. Weights are the words [keys / keys in a word, 64] that the next matmul takes.
namespace mutoscope::simd {

// This has a number for each query of a block, or for each key of one.
using PerRow = std::array<float, WordProduct::kColumns>;

struct BlockSoftmax {
  PerRow scales;     // These turn each query's sums into scores.
  PerRow reference;  // Weights are relative to this score, which starts at minus infinity.
  PerRow total;      // It starts at 0.
  float* output;     // f32 [dim, 64], not yet divided by the total; it starts at 0
  int64_t dim;
};

// The weights are f32 or bf16. `keys` is even.
void weigh_floats(const float* scores, int64_t keys, BlockSoftmax& state, DType type, uint32_t* weights);

// KeyScales turn the 8-bit keys and values of one block back into numbers.
struct KeyScales {
  PerRow factors;  // A key's product with a query is sum * factor + offset.
  PerRow offsets;
  // A value's scale multiplies its weight before that is rounded.
  PerRow log_value_scales;
  PerRow inverse_value_scales;
};

// `sums` are the 32-bit integers of these blocks, and are overwritten. Each query's largest weight becomes the byte
// `largest`, and the result is what a unit of each query's weights is worth.
PerRow weigh_integers(float* sums, std::span<const KeyScales* const> blocks, int largest, BlockSoftmax& state,
                      uint32_t* weights);
// The output grows by the 32-bit `sums` [dim, 64] of those weights and the values.
void add_integer_sums(const float* sums, const PerRow& units, BlockSoftmax& state);

// The output is divided by the total. If the values were `rotated` for 8 bits, that is undone.
void finish_block(BlockSoftmax& state, bool rotated);

}  // namespace mutoscope::simd
