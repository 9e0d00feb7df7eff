#include "backends/ggml/attention.h"

#include <algorithm>

#include "backends/ggml/flash.h"
#include "backends/ggml/operand.h"

namespace mutoscope::ggml {
namespace {

// It takes [tokens, heads, dim] to [heads, tokens, dim], and back.
Tensor by_head(const Tensor& x) { return x.permute({1, 0, 2}); }

std::vector<Span> head_spans(const Math& m, const Tensor& k, int64_t elements_of_a_head) {
  return spans_of(k.size(1), m.limits().slice / std::max(k.size(0) * k.size(2), elements_of_a_head));
}

// The result is [heads, queries, keys].
Tensor scores_of(const Math& m, const Tensor& q, const Operand& keys, float scale) {
  return m.affine(product(m, operand_of(m, by_head(q), q.dtype()), keys), scale);
}

}  // namespace

bool can_hold_a_head(const Limits& limits, const Tensor& k, int64_t group) {
  return k.size(0) * std::max(k.size(2) * size_of(DType::f16), group * size_of(DType::f32)) <= limits.binding_bytes;
}

void plain_attention(const Math& m, const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                     const Tensor& y) {
  const int64_t width = std::max(k.size(0), k.size(2));
  for (const Span heads : head_spans(m, k, q.size(0) * width)) {
    const Operand keys = operand_of(m, by_head(slice(k, 1, heads)), k.dtype());
    const Operand values = operand_of(m, slice(v, 1, heads).permute({1, 2, 0}), v.dtype());  // [heads, dim, keys]
    for (const Span queries : spans_of(q.size(0), m.limits().slice / (heads.count * width))) {
      m.queue().check_for_stop();
      Tensor scores = scores_of(m, block_of(q, queries, heads), keys, softmax.scale);
      if (softmax.bias) m.add(scores, block_of(softmax.bias, heads, queries), scores);
      scores = m.softmax(scores);
      m.copy(by_head(product(m, operand_of(m, scores, v.dtype()), values)), block_of(y, queries, heads));
    }
  }
}

void flash_attention(const Math& m, const Tensor& q, const Tensor& k, const Tensor& v, float scale, int64_t most_keys,
                     const Tensor& y) {
  const int64_t width = FlashHeads::width_for(k.size(0), k.size(2), most_keys);
  for (const Span heads : head_spans(m, k, k.size(0) * width)) {
    const FlashHeads context(m, by_head(slice(k, 1, heads)), by_head(slice(v, 1, heads)), most_keys);
    for (const Span queries : spans_of(q.size(0), m.limits().slice / (heads.count * width)))
      context.attend(by_head(block_of(q, queries, heads)), scale, {}, block_of(y, queries, heads));
  }
}

void attention_received(const Math& m, const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) {
  const int64_t width = std::max(k.size(0), k.size(2));
  m.fill(y, 0);
  for (const Span heads : head_spans(m, k, q.size(0) * width)) {
    const Operand keys = operand_of(m, by_head(slice(k, 1, heads)), k.dtype());
    const Tensor received = slice(y, 0, heads);
    for (const Span queries : spans_of(q.size(0) / group, m.limits().slice / (heads.count * group * width))) {
      m.queue().check_for_stop();
      const Tensor scores =
          scores_of(m, block_of(q, {queries.start * group, queries.count * group}, heads), keys, scale);
      const Tensor best = m.largest_of_rows(scores.reshape({heads.count * queries.count, group, k.size(0)}));
      const Tensor weights = m.softmax(best).reshape({heads.count, queries.count, k.size(0)});
      m.add(received, m.sum(weights.permute({0, 2, 1})).select(2, 0), received);
    }
  }
}

}  // namespace mutoscope::ggml
