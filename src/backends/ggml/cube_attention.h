#pragma once

#include "backends/backend.h"
#include "backends/ggml/math.h"

// A model that was trained with video sparse attention (VSA) needs its cubes and its coarse branch. Here the blocks
// that a query drops are masked.
namespace mutoscope::ggml {

bool suits_cube_attention(const Limits& limits, const Tensor& k, const Softmax& softmax);
// The arguments are those of Backend's `sparse_attention`. With `flash_keys`, FlashHeads runs, with that many keys in a
// sum.
SparseTally cube_attention(const Math& m, const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                           double density, std::optional<int64_t> flash_keys, const Tensor& y);

}  // namespace mutoscope::ggml
