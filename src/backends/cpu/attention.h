#pragma once

#include "backends/backend.h"
#include "backends/cpu/multiplier.h"
#include "backends/cpu/workers.h"

namespace mutoscope::cpu {

// This attention has a row of scores for each query, so it suits a bias, and queries too few to fill a block. A task
// takes some queries of one head through all keys, a tile at a time, with an online softmax. The multiplier is f32 or
// bf16.
void attention(const Workers& workers, const Multiplier& multiplier, const Tensor& q, const Tensor& k, const Tensor& v,
               const Softmax& softmax, const Tensor& y);
// A task takes a few queries of one head at a time, and holds their scores for all keys.
void attention_received(const Workers& workers, const Multiplier& multiplier, const Tensor& q, int64_t group,
                        const Tensor& k, float scale, const Tensor& y);

}  // namespace mutoscope::cpu
