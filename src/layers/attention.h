#pragma once

#include <functional>

#include "layers/kv_cache.h"
#include "layers/linear.h"
#include "layers/sequence_split.h"

namespace mutoscope {

// Attention as diffusers names it (to_q, norm_q, to_out.0, ...), with Q and K normalised across all heads.
struct AttentionShape {
  int64_t heads;
  int64_t dim;
  float eps;

  int64_t width() const { return heads * dim; }
};

// An RMS norm of Q or K over all heads, wherever they are held.
class NormAcrossHeads {
 public:
  NormAcrossHeads(const Scope& scope, const Share& channels, float eps);

  // In place on x [tokens, heads, dim], which is then rotated if there is a table.
  void operator()(const Tensor& x, const Tensor& rope = {}) const;

 private:
  WeightSet* weights_;
  Weight* gain_;
  Share channels_;
  float eps_;
};

class SelfAttention {
 public:
  // From the tokens' own keys and values to all that they attend to. Both have only this sequence rank's heads.
  using Recall = std::function<KeysAndValues(const KeysAndValues& own)>;

  SelfAttention(const Scope& scope, const AttentionShape& shape);

  // stream += gate * attention(x), for x [tokens, width] and rope [1, tokens, 1, dim / 2, 2], which hold this rank's
  // tokens of `grid`. The segments cover those tokens, and each has its row of `gates`.
  void add_to(const Tensor& stream, const Tensor& x, const SequenceSplit& split, const Shape& grid, int64_t layer,
              const Tensor& rope, const Tensor& gates, std::span<const Segment> segments,
              const Recall& recall = {}) const;

 private:
  Ops* ops_;
  int64_t dim_;
  Share heads_;
  Linear to_qkv_;
  Linear to_out_;
  NormAcrossHeads q_norm_;
  NormAcrossHeads k_norm_;
};

class CrossAttention {
 public:
  CrossAttention(const Scope& scope, const AttentionShape& shape);

  // It stands apart since the context is often the same at every step.
  KeysAndValues project(const Tensor& context) const;
  // stream += attention(x), with an optional bias [keys] on the scores. A further context has a softmax of its own.
  void add_to(const Tensor& stream, const Tensor& x, const KeysAndValues& context, const Tensor& key_bias,
              const KeysAndValues& further = {}) const;

 private:
  Ops* ops_;
  int64_t dim_;
  Share heads_;
  Linear to_q_;
  Linear to_kv_;
  Linear to_out_;
  NormAcrossHeads q_norm_;
  NormAcrossHeads k_norm_;
};

// Splits a fused projection [tokens, parts * heads * dim] into a view [parts, tokens, heads, dim].
Tensor split_heads(const Tensor& fused, int64_t heads, int64_t dim);
// [tokens, heads, dim] to [tokens, heads * dim]
Tensor join_heads(const Tensor& x);
// 1 / sqrt(dim)
float attention_scale(int64_t dim);

}  // namespace mutoscope
