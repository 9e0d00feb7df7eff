#include "backends/ggml/attention.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "backends/ggml/operand.h"

namespace mutoscope::ggml {
namespace {

// This is half of f16's range, which leaves room for rounding.
constexpr float kLargestHalf = 32768;

// It takes [tokens, heads, dim] to [heads, tokens, dim], and back.
Tensor by_head(const Tensor& x) { return x.permute({1, 0, 2}); }

std::vector<Span> head_spans(const Math& m, const Tensor& k, int64_t elements_of_a_head) {
  return spans_of(k.size(1), m.limits().slice / std::max(k.size(0) * k.size(2), elements_of_a_head));
}

// The result is [heads, queries, keys].
Tensor scores_of(const Math& m, const Tensor& q, const Operand& keys, float scale) {
  return m.affine(product(m, operand_of(m, by_head(q), q.dtype()), keys), scale);
}

// x is [heads, tokens, dim]. The result is each head's root mean square, as [heads, 1, 1].
Tensor rms_of_heads(const Math& m, const Tensor& x) {
  const Tensor squares = m.sum(m.sum_of_squares(x).select(2, 0));
  const auto count = static_cast<float>(x.size(1) * x.size(2));
  return m.affine(m.map(ggml_sqrt, squares), 1 / std::sqrt(count), 1e-22F).unsqueeze(2);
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

bool suits_flash_attention(const Tensor& q, const Softmax& softmax) {
  return q.dtype() == DType::bf16 && !softmax.bias && q.size(2) % 8 == 0 && q.size(2) <= 128;
}

// The kernel holds q, k, v and its running sums of v in f16, so each is scaled to fit.
void flash_attention(const Math& m, const Tensor& q, const Tensor& k, const Tensor& v, float scale, const Tensor& y) {
  for (const Span heads : head_spans(m, k, 1)) {
    const Tensor own_keys = by_head(slice(k, 1, heads));
    const Tensor key_scale = rms_of_heads(m, own_keys);
    const Tensor keys = m.divide(own_keys, key_scale, m.empty(own_keys.shape(), DType::f16));
    // No weight is above 1, so a channel's running sum stays under the sum of its sizes. That is [heads, dim].
    const Tensor own_values = by_head(slice(v, 1, heads));
    const Tensor value_scale =
        m.affine(m.sum(m.map(ggml_abs, own_values.permute({0, 2, 1}))), 1 / kLargestHalf, FLT_MIN).select(2, 0);
    const Tensor values = m.divide(own_values, value_scale.unsqueeze(1), m.empty(own_values.shape(), DType::f16));

    const int64_t width = heads.count * q.size(2);
    const int64_t most = std::min(m.limits().slice / width, m.limits().batch_flops / (4 * width * k.size(0)));
    for (const Span queries : spans_of(q.size(0), most)) {
      m.queue().check_for_stop();
      const Tensor scaled = m.multiply(by_head(block_of(q, queries, heads)), m.affine(key_scale, scale));
      // A query that is still too long has scores in the thousands, and chooses the same key when it is shortened.
      const Tensor excess = m.affine(m.map(ggml_sqrt, m.sum_of_squares(scaled)), 1 / kLargestHalf);
      const Tensor mixed = m.flash_attention(m.divide(scaled, m.clamp(excess, 1, FLT_MAX), scaled), keys, values);
      // The kernel may lose a NaN of q or k, which has reached the excess.
      m.add(mixed, by_head(m.affine(excess, 0)), mixed);
      m.copy(m.multiply(mixed, value_scale, mixed), block_of(y, queries, heads));
    }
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
