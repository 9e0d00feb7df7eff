#pragma once

#include <span>

#include "layers/kv_cache.h"

// These functions implement FlowCache's compression of the keys and values of finished chunks.
namespace mutoscope {

// The result is each key's importance to the queries, minus its similarity to the other keys, as [heads][keys].
// `queries` and `group` are as Ops::attention_received takes them.
std::vector<std::vector<double>> score_keys(Ops& ops, const Tensor& queries, int64_t group, const Tensor& keys);

// Each head of each layer drops the `dropped` worst of its first `finished` slots, and stores the rest from best to
// worst. The slots after them, up to `end`, move down. `queries` has a tensor for each layer.
void compress(Ops& ops, KvCache& cache, std::span<const Tensor> queries, int64_t group, int64_t finished,
              int64_t dropped, int64_t end);

}  // namespace mutoscope
