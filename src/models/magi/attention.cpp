#include "models/magi/attention.h"

#include "layers/attention.h"

namespace mutoscope::magi {
namespace {

// The two results are interleaved in this many slices, whatever the number of heads.
constexpr int64_t kSlices = 8;

// The video's queries, the text's, the keys and the values, as one product.
Linear fused_projection(const TransformerConfig& config, const Scope& scope) {
  const int64_t width = config.width();
  const int64_t narrow = config.kv_heads * config.head_dim;
  Layout layout;
  int64_t rows = 0;
  for (const auto& [name, out] : {std::pair("q", width), {"qx", width}, {"k", narrow}, {"v", narrow}}) {
    layout.push_back(Piece::whole((scope / name / "weight").name(), {out, width}, rows));
    rows += out;
  }
  return {scope.weights(), {.layout = layout, .shape = {rows, width}, .dtype = scope.ops().type()}};
}

}  // namespace

LearnedNorm centred_norm(const TransformerConfig& config, const Scope& scope, int64_t width) {
  return config.gains_less_one ? LearnedNorm::layer_plus_one(scope, width, config.eps)
                               : LearnedNorm::layer(scope, width, config.eps);
}

Attention::Attention(const TransformerConfig& config, const Scope& scope)
    : config_(config),
      ops_(&scope.ops()),
      norm_(LearnedNorm::layer(scope / "linear_qkv.layer_norm", config.width(), config.eps)),
      to_queries_keys_values_(fused_projection(config, scope / "linear_qkv")),
      to_text_keys_values_(scope / "linear_kv_xattn", config.context_width, 2 * config.kv_heads * config.head_dim,
                           {.bias = false}),
      q_norm_(centred_norm(config, scope / "q_layernorm", config.head_dim)),
      k_norm_(centred_norm(config, scope / "k_layernorm", config.head_dim)),
      text_q_norm_(centred_norm(config, scope / "q_layernorm_xattn", config.head_dim)),
      text_k_norm_(centred_norm(config, scope / "k_layernorm_xattn", config.head_dim)),
      to_out_(scope / "linear_proj", 2 * config.width(), config.width(), {.bias = false}) {}

Tensor Attention::operator()(const Tensor& x, const Tensor& context, const AxisTable& angles, const Recall& recall,
                             const Tensor& gate) const {
  const int64_t tokens = x.size(0);
  const int64_t width = config_.width();
  const Softmax softmax{attention_scale(config_.head_dim)};
  const Tensor fused = to_queries_keys_values_(norm_(x));
  const Tensor mixed = ops_->empty({tokens, kSlices, 2, width / kSlices}, ops_->type());

  const Tensor kv = split_heads(fused.slice(1, 2 * width, fused.size(1)), config_.kv_heads, config_.head_dim);
  const Tensor q = queries_of(fused.slice(1, 0, width), q_norm_);
  const Tensor k = k_norm_(kv[0]);
  rotate(q, angles);
  rotate(k, angles);
  const auto [keys, values] = recall(q, {k, kv[1]});
  place(ops_->attention(q, keys, values, softmax), mixed.select(2, 0));

  // Here K and V alternate within each head.
  const Tensor text = to_text_keys_values_(context).unflatten(1, {config_.kv_heads, 2, config_.head_dim});
  const Tensor text_q = queries_of(fused.slice(1, width, 2 * width), text_q_norm_);
  place(ops_->attention(text_q, text_k_norm_(text.select(2, 0)), text.select(2, 1), softmax), mixed.select(2, 1));

  return to_out_(mixed.reshape({tokens, 2 * width}), {.gate = gate}, DType::f32);
}

Tensor Attention::queries_of(const Tensor& projected, const LearnedNorm& norm) const {
  const Tensor heads = projected.unflatten(1, {config_.kv_heads, config_.group(), config_.head_dim});
  return norm(heads.permute({0, 2, 1, 3}))
      .reshape({projected.size(0) * config_.group(), config_.kv_heads, config_.head_dim});
}

// All heads of a token have the same angles, so each counts as a place on a second axis that has no table.
void Attention::rotate(const Tensor& x, const AxisTable& angles) const {
  const int64_t tokens = angles.cos.size(0);
  const Tensor rows = x.reshape({1, x.row_count(), 1, config_.head_dim});
  ops_->split_rope(rows.slice(3, 0, 2 * angles.cos.size(1)),
                   {.tables = {angles}, .grid = {tokens, x.row_count() / tokens}});
}

// Puts the heads back in their order, and cuts that into `slices` [tokens, slices, width / slices].
void Attention::place(const Tensor& attended, const Tensor& slices) const {
  const Tensor heads = attended.unflatten(0, {slices.size(0), config_.group()}).permute({0, 2, 1, 3});
  ops_->copy(ops_->operand(heads).reshape(slices.shape()), slices);
}

}  // namespace mutoscope::magi
