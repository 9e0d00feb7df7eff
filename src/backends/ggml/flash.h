#pragma once

#include "backends/ggml/math.h"

namespace mutoscope::ggml {

// ggml's flash attention holds q, k, v and its running sums in f16, even if f32 is asked for. So FlashHeads scales some
// heads' keys and values to fit, and keeps each sum short.
class FlashHeads {
 public:
  // The result is true for a tensor of queries that the kernel takes. It is accurate enough only for bf16.
  static bool suit(const Tensor& q);
  // The result is the width of the widest tensor that a head has for each query or key.
  static int64_t width_for(int64_t keys, int64_t dim, int64_t most_keys);

  // k and v are [heads, keys, dim]. One sum may take the values of `most_keys`.
  FlashHeads(const Math& m, const Tensor& k, const Tensor& v, int64_t most_keys);

  // q is [heads, queries, dim], and y is [queries, heads, dim]. The optional mask is f16 [queries, keys].
  void attend(const Tensor& q, float scale, const Tensor& mask, const Tensor& y) const;

 private:
  Tensor attend_by_chunks(const Tensor& q, const Tensor& mask) const;
  Tensor attend_in_calls(const Tensor& q, Span keys, const Tensor& values, const Tensor& mask) const;

  const Math& m_;
  std::vector<Span> chunks_;  // of the keys
  Tensor keys_;               // f16 [heads, keys, dim], over their scale
  Tensor key_scale_;          // [heads, 1, 1]
  Tensor values_;             // f16 [heads, keys, dim], less their mean and over their scale
  Tensor value_mean_;         // [heads, dim]
  Tensor value_scale_;        // [heads, dim]
  Tensor marks_;              // f16 [heads, keys, chunks or more], with a 1 in the column of the key's chunk
};

}  // namespace mutoscope::ggml
