#include "backends/ggml/attention.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "backends/ggml/operand.h"

namespace mutoscope::ggml {
namespace {

// This is half of f16's range, which leaves room for rounding.
constexpr float kLargestHalf = 32768;
// A key's marks are then no wider than a head.
constexpr int64_t kMostChunks = 128;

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

// A FlashContext has some heads' keys and values as ggml's flash attention takes them.
struct FlashContext {
  Tensor keys;         // f16 [heads, keys, dim], over their scale
  Tensor key_scale;    // [heads, 1, 1]
  Tensor values;       // f16 [heads, keys, dim], less their mean and over their scale
  Tensor value_mean;   // [heads, dim]
  Tensor value_scale;  // [heads, dim]
  Tensor marks;        // f16 [heads, keys, marks], with a 1 in the column of the key's chunk, if there are several
};

int64_t marks_for(const std::vector<Span>& chunks) { return round_up(std::ssize(chunks), 16); }

// The weights sum to 1, so the values' mean can be added afterwards, and a sum of the rest grows far less. No running
// weight is above 1, so that sum stays under the sum of the values' sizes.
FlashContext context_of(const Math& m, const Tensor& k, const Tensor& v, const std::vector<Span>& chunks) {
  FlashContext context{.keys = m.empty(k.shape(), DType::f16), .values = m.empty(v.shape(), DType::f16)};
  context.key_scale = rms_of_heads(m, k);
  m.divide(k, context.key_scale, context.keys);

  const Tensor channels = m.empty({v.size(0), v.size(2), v.size(1)});
  m.copy(v.permute({0, 2, 1}), channels);
  const Tensor mean = m.affine(m.sum(channels), 1 / static_cast<float>(v.size(1)));
  const Tensor scale = m.affine(m.sum(m.map(ggml_abs, m.subtract(channels, mean, channels))), 1 / kLargestHalf, 1e-30F);
  m.copy(m.divide(channels, scale, channels).permute({0, 2, 1}), context.values);
  context.value_mean = mean.select(2, 0);
  context.value_scale = scale.select(2, 0);
  if (chunks.size() == 1) return context;

  context.marks = m.empty({k.size(0), k.size(1), marks_for(chunks)}, DType::f16);
  m.fill(context.marks, 0);
  for (int64_t column = 0; const Span chunk : chunks) m.fill(slice(context.marks, 1, chunk).select(2, column++), 1);
  return context;
}

// A sum in f16 stops growing after some thousands of terms, so each chunk of keys has its own, and those are joined in
// f32. The kernel doesn't tell a chunk's share of the weight, but attending to the marks gives just that.
Tensor attend_by_chunks(const Math& m, const Tensor& q, const FlashContext& context, const std::vector<Span>& chunks) {
  if (chunks.size() == 1) return m.flash_attention(q, context.keys, context.values);
  const Tensor shares = m.flash_attention(q, context.keys, context.marks);  // [queries, heads, marks]
  m.divide(shares, m.sum(shares), shares);
  Tensor sum;
  for (int64_t column = 0; const Span chunk : chunks) {
    const Tensor own = m.flash_attention(q, slice(context.keys, 1, chunk), slice(context.values, 1, chunk));
    m.multiply(own, slice(shares, 2, {column++, 1}), own);
    sum = sum ? m.add(sum, own, sum) : own;
  }
  return sum;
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

// The kernel holds q, k, v and its running sums in f16, so each is scaled to fit.
void flash_attention(const Math& m, const Tensor& q, const Tensor& k, const Tensor& v, float scale, int64_t most_keys,
                     const Tensor& y) {
  const std::vector<Span> chunks =
      spans_of(k.size(0), std::max(most_keys, round_up(ceil_div(k.size(0), kMostChunks), 128)));
  for (const Span heads : head_spans(m, k, chunks.size() > 1 ? k.size(0) * marks_for(chunks) : 1)) {
    const FlashContext context = context_of(m, by_head(slice(k, 1, heads)), by_head(slice(v, 1, heads)), chunks);
    const int64_t width = heads.count * std::max(q.size(2), chunks.size() > 1 ? marks_for(chunks) : 1);
    const int64_t most = std::min(m.limits().slice / width, m.limits().batch_flops / (4 * width * k.size(0)));
    for (const Span queries : spans_of(q.size(0), most)) {
      m.queue().check_for_stop();
      const Tensor scaled = m.multiply(by_head(block_of(q, queries, heads)), m.affine(context.key_scale, scale));
      // A query that is still too long has scores in the thousands, and chooses the same key when it is shortened.
      const Tensor excess = m.affine(m.map(ggml_sqrt, m.sum_of_squares(scaled)), 1 / kLargestHalf);
      const Tensor mixed = attend_by_chunks(m, m.divide(scaled, m.clamp(excess, 1, FLT_MAX), scaled), context, chunks);
      // The kernel may lose a NaN of q or k, which has reached the excess.
      m.add(mixed, by_head(m.affine(excess, 0)), mixed);
      m.add(m.multiply(mixed, context.value_scale, mixed), context.value_mean, block_of(y, queries, heads));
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
