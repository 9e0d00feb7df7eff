#include "layers/attention.h"

#include <cmath>

namespace mutoscope {

Tensor split_heads(const Tensor& fused, int64_t heads, int64_t dim) {
  return fused.unflatten(1, {fused.size(1) / (heads * dim), heads, dim}).permute({1, 0, 2, 3});
}

Tensor join_heads(const Tensor& x) { return x.flatten(1); }

float attention_scale(int64_t dim) { return static_cast<float>(1 / std::sqrt(static_cast<double>(dim))); }

NormAcrossHeads::NormAcrossHeads(const Scope& scope, const Share& channels, float eps)
    : weights_(&scope.weights()), gain_(&(scope / "weight").part(channels)), channels_(channels), eps_(eps) {}

void NormAcrossHeads::operator()(const Tensor& x, const Tensor& rope) const {
  Ops& ops = weights_->ops();
  RmsRope options{.gain = gain_->tensor(), .rope = rope, .eps = eps_, .interleaved = true, .across_heads = true};
  if (!channels_.is_whole()) {
    options.sum_of_squares = ops.sum_squares(join_heads(x).unsqueeze(0));
    options.full_width = channels_.whole;
    weights_->ranks().sum_over_shards(ops, options.sum_of_squares);
  }
  ops.rms_rope(x.unsqueeze(0), options);
}

SelfAttention::SelfAttention(const Scope& scope, const AttentionShape& shape)
    : ops_(&scope.ops()),
      dim_(shape.dim),
      heads_(scope.heads(shape.heads)),
      to_qkv_({scope / "to_q", scope / "to_k", scope / "to_v"}, shape.width(), heads_.times(dim_)),
      to_out_(scope / "to_out.0", heads_.times(dim_), shape.width()),
      q_norm_(scope / "norm_q", heads_.times(dim_), shape.eps),
      k_norm_(scope / "norm_k", heads_.times(dim_), shape.eps) {}

void SelfAttention::add_to(const Tensor& stream, const Tensor& x, const SequenceSplit& split, const Shape& grid,
                           int64_t layer, const Tensor& rope, const Tensor& gates, std::span<const Segment> segments,
                           const Recall& recall) const {
  const Tensor qkv = split_heads(to_qkv_(x), heads_.count, dim_);
  q_norm_(qkv[0], rope);
  k_norm_(qkv[1], rope);
  const Tensor queries = split.by_heads(*ops_, qkv[0]);
  const KeysAndValues own{split.by_heads(*ops_, qkv[1]), split.by_heads(*ops_, qkv[2])};
  const auto [keys, values] = recall ? recall(own) : own;
  const Tensor y =
      join_heads(split.by_tokens(*ops_, ops_->self_attention(queries, keys, values, grid, layer), heads_.count));
  for (const auto& [start, stop, row] : segments)
    to_out_.add_to(stream.slice(0, start, stop), y.slice(0, start, stop), gates[row]);
}

CrossAttention::CrossAttention(const Scope& scope, const AttentionShape& shape)
    : ops_(&scope.ops()),
      dim_(shape.dim),
      heads_(scope.heads(shape.heads)),
      to_q_(scope / "to_q", shape.width(), heads_.times(dim_)),
      to_kv_(std::vector{scope / "to_k", scope / "to_v"}, shape.width(), heads_.times(dim_)),
      to_out_(scope / "to_out.0", heads_.times(dim_), shape.width()),
      q_norm_(scope / "norm_q", heads_.times(dim_), shape.eps),
      k_norm_(scope / "norm_k", heads_.times(dim_), shape.eps) {}

KeysAndValues CrossAttention::project(const Tensor& context) const {
  const Tensor kv = split_heads(to_kv_(context), heads_.count, dim_);
  k_norm_(kv[0]);
  return {kv[0], kv[1]};
}

void CrossAttention::add_to(const Tensor& stream, const Tensor& x, const KeysAndValues& context, const Tensor& key_bias,
                            const KeysAndValues& further) const {
  const Tensor q = split_heads(to_q_(x), heads_.count, dim_)[0];
  q_norm_(q);
  const Tensor y = join_heads(ops_->attention(q, context.keys, context.values, {attention_scale(dim_), key_bias}));
  if (further.keys)
    ops_->add(y, join_heads(ops_->attention(q, further.keys, further.values, {attention_scale(dim_)})), y);
  to_out_.add_to(stream, y);
}

}  // namespace mutoscope
