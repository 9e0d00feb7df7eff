#pragma once

#include "backends/backend.h"
#include "backends/cpu/multiplier.h"
#include "backends/cpu/workers.h"

namespace mutoscope::cpu {

// A task takes `query_tile` queries of one head through all keys, a tile at a time, with an online softmax. Beyond a
// packed copy of a few heads' keys and values, it holds one tile of scores for each worker. The multiplier is the
// int8 one just if the softmax `may_round`.
void attention(const Workers& workers, const Multiplier& multiplier, int64_t query_tile, const Tensor& q,
               const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y);
// A task takes a few queries of one head at a time, and holds their scores for all keys.
void attention_received(const Workers& workers, const Multiplier& multiplier, const Tensor& q, int64_t group,
                        const Tensor& k, float scale, const Tensor& y);

}  // namespace mutoscope::cpu
