#pragma once

#include "backends/backend.h"
#include "backends/ggml/math.h"

// A model that was trained with video sparse attention (VSA) needs its cubes and its coarse branch. Here all scores are
// computed and the dropped ones masked, so the result is the model's own, but no time is saved.
namespace mutoscope::ggml {

bool suits_cube_attention(const Limits& limits, const Tensor& k, const Softmax& softmax);
// The arguments are those of Backend's `sparse_attention`.
SparseTally cube_attention(const Math& m, const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                           double density, const Tensor& y);

}  // namespace mutoscope::ggml
