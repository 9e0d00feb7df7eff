#pragma once

#include <functional>

#include "families/magi/networks/config.h"
#include "layers/kv_cache.h"
#include "layers/linear.h"
#include "layers/norm.h"

namespace mutoscope::magi {

// A LayerNorm whose gain is stored as the config says.
LearnedNorm centred_norm(const TransformerConfig& config, const Scope& scope, int64_t width);

// Attention to the video and to the text, side by side, with one projection of both results. Several query heads share
// a key head, and count as further queries of it: so queries are [tokens * group, key heads, dim].
class Attention {
 public:
  // From a chunk's own queries, keys and values to all that it attends to.
  using Recall = std::function<KeysAndValues(const Tensor& queries, const KeysAndValues& own)>;

  Attention(const TransformerConfig& config, const Scope& scope);

  // gate * attention(x), as f32 [tokens, width].
  Tensor operator()(const Tensor& x, const Tensor& context, const AxisTable& angles, const Shape& grid, int64_t layer,
                    const Recall& recall, const Tensor& gate) const;

 private:
  Tensor queries_of(const Tensor& projected, const LearnedNorm& norm) const;
  void rotate(const Tensor& x, const AxisTable& angles) const;
  void place(const Tensor& attended, const Tensor& heads) const;

  TransformerConfig config_;
  Ops* ops_;
  HeadShare heads_;
  LearnedNorm norm_;
  Linear to_queries_keys_values_;
  Linear to_text_keys_values_;
  LearnedNorm q_norm_;
  LearnedNorm k_norm_;
  LearnedNorm text_q_norm_;
  LearnedNorm text_k_norm_;
  Linear to_out_;
};

}  // namespace mutoscope::magi
