#pragma once

#include "text/decoder.h"

namespace mutoscope {

// Qwen3 or Qwen3-MoE, with its output head, which every rank holds whole.
class LanguageModel {
 public:
  struct Config {
    static Config read(const Json& config);

    DecoderConfig decoder;
    int64_t longest_text;
    bool ties_embeddings;
  };

  // One text, as it is written.
  struct Context {
    KvCache cache;
    int64_t length = 0;
  };

  LanguageModel(const Config& config, WeightSet& weights);

  const Config& config() const { return config_; }
  Context start(int64_t most_tokens) const { return {decoder_.make_cache(most_tokens)}; }
  // Appends these tokens, and gives the logits of the next: f32 [vocabulary] on the host.
  Tensor next_logits(std::span<const int64_t> ids, Context& context) const;

 private:
  Config config_;
  Ops& ops_;
  Decoder decoder_;
  Linear head_;
};

}  // namespace mutoscope
