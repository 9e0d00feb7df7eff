#include "layers/attention.h"

#include <cmath>

namespace mutoscope {
namespace {

void normalize_and_rotate(Ops& ops, const Tensor& x, Weight& gain, float eps, const Tensor& rope = {}) {
  ops.rms_rope(x.unsqueeze(0),
               {.gain = gain.tensor(), .rope = rope, .eps = eps, .interleaved = true, .across_heads = true});
}

}  // namespace

Tensor split_heads(const Tensor& fused, int64_t heads, int64_t dim) {
  return fused.unflatten(1, {fused.size(1) / (heads * dim), heads, dim}).permute({1, 0, 2, 3});
}

Tensor join_heads(const Tensor& x) { return x.reshape({x.size(0), x.size(1) * x.size(2)}); }

float attention_scale(int64_t dim) { return static_cast<float>(1 / std::sqrt(static_cast<double>(dim))); }

SelfAttention::SelfAttention(const Scope& scope, const AttentionShape& shape)
    : ops_(&scope.ops()),
      shape_(shape),
      to_qkv_({scope / "to_q", scope / "to_k", scope / "to_v"}, shape.width(), shape.width()),
      to_out_(scope / "to_out.0", shape.width(), shape.width()),
      q_gain_(&(scope / "norm_q.weight").plain({shape.width()})),
      k_gain_(&(scope / "norm_k.weight").plain({shape.width()})) {}

void SelfAttention::add_to(const Tensor& stream, const Tensor& x, const Tensor& rope, const Tensor& gate,
                           const Recall& recall) const {
  const Tensor qkv = split_heads(to_qkv_(x), shape_.heads, shape_.dim);
  normalize_and_rotate(*ops_, qkv[0], *q_gain_, shape_.eps, rope);
  normalize_and_rotate(*ops_, qkv[1], *k_gain_, shape_.eps, rope);
  const KeysAndValues own{qkv[1], qkv[2]};
  const auto [keys, values] = recall ? recall(own) : own;
  to_out_.add_to(stream, join_heads(ops_->attention(qkv[0], keys, values, {attention_scale(shape_.dim)})), gate);
}

CrossAttention::CrossAttention(const Scope& scope, const AttentionShape& shape)
    : ops_(&scope.ops()),
      shape_(shape),
      to_q_(scope / "to_q", shape.width(), shape.width()),
      to_kv_(std::vector{scope / "to_k", scope / "to_v"}, shape.width(), shape.width()),
      to_out_(scope / "to_out.0", shape.width(), shape.width()),
      q_gain_(&(scope / "norm_q.weight").plain({shape.width()})),
      k_gain_(&(scope / "norm_k.weight").plain({shape.width()})) {}

KeysAndValues CrossAttention::project(const Tensor& context) const {
  const Tensor kv = split_heads(to_kv_(context), shape_.heads, shape_.dim);
  normalize_and_rotate(*ops_, kv[0], *k_gain_, shape_.eps);
  return {kv[0], kv[1]};
}

void CrossAttention::add_to(const Tensor& stream, const Tensor& x, const KeysAndValues& context,
                            const Tensor& key_bias) const {
  const Tensor q = split_heads(to_q_(x), shape_.heads, shape_.dim)[0];
  normalize_and_rotate(*ops_, q, *q_gain_, shape_.eps);
  to_out_.add_to(stream,
                 join_heads(ops_->attention(q, context.keys, context.values, {attention_scale(shape_.dim), key_bias})));
}

}  // namespace mutoscope
