#include "families/magi/networks/attention.h"

#include "layers/attention.h"

namespace mutoscope::magi {
namespace {

// One matmul computes the queries for the video, the queries for the text, the keys and the values.
Linear fused_projection(const TransformerConfig& config, const Scope& scope, const HeadShare& heads) {
  Layout layout;
  int64_t rows = 0;
  for (const auto& [name, own] :
       {std::pair("q", heads.queries), {"qx", heads.queries}, {"k", heads.keys}, {"v", heads.keys}}) {
    layout.push_back(Piece::shared((scope / name / "weight").name(), own.times(config.head_dim), config.width(), rows));
    rows += own.count * config.head_dim;
  }
  return {scope.weights(), layout};
}

// The projection takes the video attention's result and then the text attention's. The checkpoint interleaves their
// columns in eight slices, whatever the number of heads.
Linear output_projection(const TransformerConfig& config, const Scope& scope, const Share& channels) {
  const int64_t slice = config.width() / 8;
  Piece piece = Piece::whole((scope / "weight").name(), {config.width(), 2 * config.width()});
  piece.columns.clear();
  for (const int64_t result : {0, 1}) {
    for (int64_t channel = channels.start; channel < channels.stop(); channel += piece.columns.back().count) {
      piece.columns.push_back({(channel / slice * 2 + result) * slice + channel % slice,
                               std::min(slice - channel % slice, channels.stop() - channel)});
    }
  }
  return {scope.weights(), {piece}};
}

}  // namespace

LearnedNorm centred_norm(const TransformerConfig& config, const Scope& scope, int64_t width) {
  return config.gains_less_one ? LearnedNorm::layer_plus_one(scope, width, config.eps)
                               : LearnedNorm::layer(scope, width, config.eps);
}

Attention::Attention(const TransformerConfig& config, const Scope& scope)
    : config_(config),
      ops_(&scope.ops()),
      heads_(scope.heads(config.heads, config.kv_heads)),
      norm_(LearnedNorm::layer(scope / "linear_qkv.layer_norm", config.width(), config.eps)),
      to_queries_keys_values_(fused_projection(config, scope / "linear_qkv", heads_)),
      to_text_keys_values_(scope / "linear_kv_xattn", config.context_width, heads_.keys.times(2 * config.head_dim),
                           {.bias = false}),
      q_norm_(centred_norm(config, scope / "q_layernorm", config.head_dim)),
      k_norm_(centred_norm(config, scope / "k_layernorm", config.head_dim)),
      text_q_norm_(centred_norm(config, scope / "q_layernorm_xattn", config.head_dim)),
      text_k_norm_(centred_norm(config, scope / "k_layernorm_xattn", config.head_dim)),
      to_out_(output_projection(config, scope / "linear_proj", heads_.queries.times(config.head_dim))) {}

Tensor Attention::operator()(const Tensor& x, const Tensor& context, const AxisTable& angles, const Shape& grid,
                             int64_t layer, const Recall& recall, const Tensor& gate) const {
  const int64_t tokens = x.size(0);
  const int64_t width = heads_.queries.count * config_.head_dim;
  const Softmax softmax{.scale = attention_scale(config_.head_dim), .may_round = true};
  const Tensor fused = to_queries_keys_values_(norm_(x));
  const Tensor both = ops_->empty({tokens, 2, heads_.keys.count, heads_.group(), config_.head_dim}, ops_->type());

  const Tensor kv = split_heads(fused.slice(1, 2 * width, fused.size(1)), heads_.keys.count, config_.head_dim);
  const Tensor q = queries_of(fused.slice(1, 0, width), q_norm_);
  const Tensor k = k_norm_(kv[0]);
  rotate(q, angles);
  rotate(k, angles);
  const auto [keys, values] = recall(q, {k, kv[1]});
  place(ops_->self_attention(q, keys, values, grid, layer), both.select(1, 0));

  // Here K and V alternate within each head.
  const Tensor text = to_text_keys_values_(context).unflatten(1, {heads_.keys.count, 2, config_.head_dim});
  const Tensor text_q = queries_of(fused.slice(1, width, 2 * width), text_q_norm_);
  place(ops_->attention(text_q, text_k_norm_(text.select(2, 0)), text.select(2, 1), softmax), both.select(1, 1));

  return to_out_(both.reshape({tokens, 2 * width}), {.gate = gate}, DType::f32);
}

Tensor Attention::queries_of(const Tensor& projected, const LearnedNorm& norm) const {
  const Tensor heads = projected.unflatten(1, {heads_.keys.count, heads_.group(), config_.head_dim});
  return norm(heads.permute({0, 2, 1, 3}))
      .reshape({projected.size(0) * heads_.group(), heads_.keys.count, config_.head_dim});
}

// All heads of a token have the same angles, so each counts as a place on a second axis that has no table.
void Attention::rotate(const Tensor& x, const AxisTable& angles) const {
  const int64_t tokens = angles.cos.size(0);
  const Tensor rows = x.reshape({1, x.row_count(), 1, config_.head_dim});
  ops_->split_rope(rows.slice(3, 0, 2 * angles.cos.size(1)),
                   {.tables = {angles}, .grid = {tokens, x.row_count() / tokens}});
}

// The heads are copied back in their own order, as [tokens, key heads, group, dim].
void Attention::place(const Tensor& attended, const Tensor& heads) const {
  ops_->copy(attended.unflatten(0, {heads.size(0), heads_.group()}).permute({0, 2, 1, 3}), heads);
}

}  // namespace mutoscope::magi
