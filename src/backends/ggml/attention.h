#pragma once

#include "backends/backend.h"
#include "backends/ggml/math.h"

// Their arguments are those of Backend's `attention` and `attention_received`.
namespace mutoscope::ggml {

// The others need this of their keys, since one operation takes all of a head's, or a group of queries' scores.
bool can_hold_a_head(const Limits& limits, const Tensor& k, int64_t group = 1);

// This works through slices of the scores, and takes any head and any bias.
void plain_attention(const Math& m, const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                     const Tensor& y);
// This is for queries that suit FlashHeads, with no bias. Past `most_keys`, it needs 1.6 to 2 times the FLOPs.
void flash_attention(const Math& m, const Tensor& q, const Tensor& k, const Tensor& v, float scale, int64_t most_keys,
                     const Tensor& y);

void attention_received(const Math& m, const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y);

}  // namespace mutoscope::ggml
