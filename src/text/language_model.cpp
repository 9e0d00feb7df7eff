#include "text/language_model.h"

namespace mutoscope {

LanguageModel::Config LanguageModel::Config::read(const Json& config) {
  return {DecoderConfig::read_qwen(config),
          config["max_position_embeddings"] ? config["max_position_embeddings"].integer(1, INT32_MAX) : 32768,
          config["tie_word_embeddings"].boolean_or(false)};
}

LanguageModel::LanguageModel(const Config& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      decoder_(config.decoder, Scope(weights) / "model"),
      head_(Scope(weights) / (config.ties_embeddings ? "model.embed_tokens" : "lm_head"), config.decoder.width,
            config.decoder.vocabulary, {.bias = false}) {
  weights.refuse_unclaimed([](std::string_view name) { return name == "lm_head.weight"; });
}

Tensor LanguageModel::next_logits(std::span<const int64_t> ids, Context& context) const {
  // This bounds the mask and the experts' rows.
  constexpr size_t kMostAtOnce = 256;
  Tensor state;
  for (size_t first = 0; first < ids.size(); first += kMostAtOnce) {
    const std::span<const int64_t> part = ids.subspan(first, std::min(kMostAtOnce, ids.size() - first));
    state = decoder_.last_state(part, context.length, context.cache);
    context.length += std::ssize(part);
  }
  return ops_.download(head_(state, {}, DType::f32))[0];
}

}  // namespace mutoscope
