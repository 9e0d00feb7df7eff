#pragma once

#include <functional>

#include "families/magi/networks/config.h"
#include "layers/kv_cache.h"
#include "layers/linear.h"
#include "layers/norm.h"

namespace mutoscope::magi {

// The result is a LayerNorm. The config says whether the checkpoint stores its gain minus 1.
LearnedNorm centred_norm(const TransformerConfig& config, const Scope& scope, int64_t width);

// The layer attends to the video and to the text side by side, and projects both results at once. Query heads that
// share a key head count as extra queries of that head, so queries are [tokens * group, key heads, dim].
class Attention {
 public:
  // A Recall takes a chunk's own queries, keys and values, and returns all the keys and values that it attends to.
  using Recall = std::function<KeysAndValues(const Tensor& queries, const KeysAndValues& own)>;

  Attention(const TransformerConfig& config, const Scope& scope);

  // The result is gate * attention(x), as f32 [tokens, width].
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
