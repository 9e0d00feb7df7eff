#include "families/ltx2/networks/duration_head.h"

#include "layers/attention.h"
#include "layers/config_reading.h"

namespace mutoscope::ltx2 {
namespace {

Linear f32_linear(const Scope& scope, int64_t in, int64_t out) { return {scope, in, out, {.keep_f32 = true}}; }

}  // namespace

DurationHeadConfig DurationHeadConfig::read(const Json& config) {
  require_class(config, "LTX2DurationHead");
  const DurationHeadConfig result{.text_widths = {config["video_cross_attention_dim"].dimension_or(4096),
                                                  config["audio_cross_attention_dim"].dimension_or(2048)},
                                  .width = config["pooler_hidden_dim"].dimension_or(256),
                                  .queries = config["num_queries"].dimension_or(1),
                                  .heads = config["num_pooler_heads"].dimension_or(4),
                                  .hidden = config["mlp_hidden_dim"].dimension_or(256)};
  if (result.width % result.heads != 0) config["num_pooler_heads"].refuse("must divide pooler_hidden_dim");
  return result;
}

DurationHead::Input::Input(const DurationHeadConfig& config, const Scope& root, Modality modality)
    : project(f32_linear(root / (modality == kVideo ? "video_input_proj" : "audio_input_proj"),
                         config.text_widths[modality], config.width)),
      embedding(&(root / (modality == kVideo ? "video_modality_emb" : "audio_modality_emb")).plain({config.width})) {}

DurationHead::DurationHead(const DurationHeadConfig& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      inputs_{{{config, Scope(weights), kVideo}, {config, Scope(weights), kAudio}}},
      queries_(&(Scope(weights) / "attention_pooler.query_tokens").plain({config.queries, config.width})),
      to_q_(f32_linear(Scope(weights) / "attention_pooler.to_q", config.width, config.width)),
      to_k_(f32_linear(Scope(weights) / "attention_pooler.to_k", config.width, config.width)),
      to_v_(f32_linear(Scope(weights) / "attention_pooler.to_v", config.width, config.width)),
      to_out_(f32_linear(Scope(weights) / "attention_pooler.to_out", config.width, config.width)),
      regress_(f32_linear(Scope(weights) / "mlp_hidden", config.queries * config.width, config.hidden),
               Activation::gelu_tanh, f32_linear(Scope(weights) / "mlp_out", config.hidden, 1)) {
  weights.refuse_unclaimed([](std::string_view) { return false; });
}

Tensor DurationHead::log_seconds(const PerModality<Tensor>& text) const {
  const Tensor tokens = ops_.empty({text[kVideo].size(0) + text[kAudio].size(0), config_.width}, DType::f32);
  for (int64_t start = 0; const Modality modality : kModalities) {
    const Input& input = inputs_[modality];
    const int64_t stop = start + text[modality].size(0);
    ops_.add(input.project(ops_.upload(text[modality])), input.embedding->tensor(), tokens.slice(0, start, stop));
    start = stop;
  }
  return ops_.download(regress_(pooled(tokens)));
}

// The connectors have replaced the padding with registers, so no token is masked. The result is [1, queries * width].
Tensor DurationHead::pooled(const Tensor& tokens) const {
  const int64_t dim = config_.width / config_.heads;
  const auto by_head = [&](const Tensor& x) { return x.unflatten(1, {config_.heads, dim}); };
  const Tensor attended = ops_.attention(by_head(to_q_(queries_->tensor())), by_head(to_k_(tokens)),
                                         by_head(to_v_(tokens)), {attention_scale(dim)});
  return to_out_(join_heads(attended)).reshape({1, config_.queries * config_.width});
}

}  // namespace mutoscope::ltx2
