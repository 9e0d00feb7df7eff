#include "backends/ggml/flash.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace mutoscope::ggml {
namespace {

// This is half of f16's range, which leaves room for rounding.
constexpr float kLargestHalf = 32768;
constexpr int64_t kWidestHead = 128;

// The marks are a head's values too, so there can be no more chunks than a head has channels.
std::vector<Span> chunks_of(int64_t keys, int64_t most_keys) {
  return spans_of(keys, std::max(most_keys, round_up(ceil_div(keys, kWidestHead), 128)));
}

int64_t marks_for(const std::vector<Span>& chunks) { return chunks.size() > 1 ? round_up(std::ssize(chunks), 16) : 0; }

// x is [heads, tokens, dim]. The result is each head's root mean square, as [heads, 1, 1].
Tensor rms_of_heads(const Math& m, const Tensor& x) {
  const Tensor squares = m.sum(m.sum_of_squares(x).select(2, 0));
  const auto count = static_cast<float>(x.size(1) * x.size(2));
  return m.affine(m.map(ggml_sqrt, squares), 1 / std::sqrt(count), 1e-22F).unsqueeze(2);
}

}  // namespace

bool FlashHeads::suit(const Tensor& q) {
  return q.dtype() == DType::bf16 && q.size(2) % 8 == 0 && q.size(2) <= kWidestHead;
}

int64_t FlashHeads::width_for(int64_t keys, int64_t dim, int64_t most_keys) {
  return std::max(dim, marks_for(chunks_of(keys, most_keys)));
}

// The weights sum to 1, so the values' mean can be added afterwards, and a sum of the rest grows far less. No running
// weight is above 1, so that sum stays under the sum of the values' sizes.
FlashHeads::FlashHeads(const Math& m, const Tensor& k, const Tensor& v, int64_t most_keys)
    : m_(m),
      chunks_(chunks_of(k.size(1), most_keys)),
      keys_(m.empty(k.shape(), DType::f16)),
      key_scale_(rms_of_heads(m, k)),
      values_(m.empty(v.shape(), DType::f16)),
      marks_(m.empty({k.size(0), k.size(1), marks_for(chunks_)}, DType::f16)) {
  m.divide(k, key_scale_, keys_);

  const Tensor channels = m.empty({v.size(0), v.size(2), v.size(1)});
  m.copy(v.permute({0, 2, 1}), channels);
  const Tensor mean = m.affine(m.sum(channels), 1 / static_cast<float>(v.size(1)));
  m.subtract(channels, mean, channels);
  const Tensor scale = m.affine(m.sum(m.map(ggml_abs, channels)), 1 / kLargestHalf, 1e-30F);
  m.copy(m.divide(channels, scale, channels).permute({0, 2, 1}), values_);
  value_mean_ = mean.select(2, 0);
  value_scale_ = scale.select(2, 0);

  if (chunks_.size() == 1) return;
  m.fill(marks_, 0);
  for (int64_t column = 0; const Span chunk : chunks_) m.fill(slice(marks_, 1, chunk).select(2, column++), 1);
}

void FlashHeads::attend(const Tensor& q, float scale, const Tensor& mask, const Tensor& y) const {
  const Tensor scaled = m_.multiply(q, m_.affine(key_scale_, scale));
  // A query that is still too long has scores in the thousands, and chooses the same key when it is shortened.
  const Tensor excess = m_.affine(m_.map(ggml_sqrt, m_.sum_of_squares(scaled)), 1 / kLargestHalf);
  const Tensor mixed = attend_by_chunks(m_.divide(scaled, m_.clamp(excess, 1, FLT_MAX), scaled), mask);
  // The kernel may lose a NaN of q or k, which has reached the excess.
  m_.add(mixed, m_.affine(excess, 0).permute({1, 0, 2}), mixed);
  m_.add(m_.multiply(mixed, value_scale_, mixed), value_mean_, y);
}

// A sum in f16 stops growing after some thousands of terms, so each chunk of keys has its own, and those are joined in
// f32. The kernel doesn't tell a chunk's share of the weight, but attending to the marks gives just that.
Tensor FlashHeads::attend_by_chunks(const Tensor& q, const Tensor& mask) const {
  const Span all{0, keys_.size(1)};
  if (chunks_.size() == 1) return attend_in_calls(q, all, values_, mask);
  const Tensor shares = attend_in_calls(q, all, marks_, mask);  // [queries, heads, marks]
  m_.divide(shares, m_.sum(shares), shares);
  Tensor sum;
  for (int64_t column = 0; const Span chunk : chunks_) {
    const Tensor own = attend_in_calls(q, chunk, values_, mask);
    m_.multiply(own, slice(shares, 2, {column++, 1}), own);
    sum = sum ? m_.add(sum, own, sum) : own;
  }
  return sum;
}

// No call may be longer than a batch.
Tensor FlashHeads::attend_in_calls(const Tensor& q, Span keys, const Tensor& values, const Tensor& mask) const {
  const Tensor k = m_.packed(slice(keys_, 1, keys), DType::f16);
  const Tensor v = m_.packed(slice(values, 1, keys), DType::f16);
  const std::vector<Span> calls = spans_of(q.size(1), m_.limits().batch_flops / (2 * (k.count() + v.count())));
  Tensor y;
  for (const Span queries : calls) {
    m_.queue().check_for_stop();
    Tensor own = m_.flash_attention(slice(q, 1, queries), k, v, slice(slice(mask, 0, queries), 1, keys));
    if (calls.size() == 1) return own;
    if (!y) y = m_.empty({q.size(1), q.size(0), v.size(2)});
    m_.copy(own, slice(y, 0, queries));
  }
  return y;
}

}  // namespace mutoscope::ggml
