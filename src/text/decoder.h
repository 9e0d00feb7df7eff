#pragma once

#include <functional>
#include <map>
#include <optional>

#include "layers/kv_cache.h"
#include "layers/norm.h"
#include "text/decoder_config.h"
#include "text/token_ids.h"
#include "weights/blocks.h"

namespace mutoscope {

// The layers of a decoder-only language model with grouped queries: Gemma 3, Qwen3 or Qwen3-MoE. Of the embedding it
// holds only the rows that it needs.
class Decoder {
 public:
  using Config = DecoderConfig;

  // As a text encoder, which runs once a prompt and so holds one layer's weights at a time.
  Decoder(const DecoderConfig& config, WeightSet& weights);
  // As part of a larger network.
  Decoder(const DecoderConfig& config, const Scope& root);

  // For each text, f32 [tokens, layers + 1, width] on the host: the embeddings and each layer's output, the last one
  // after the final norm. Padding would be masked, and rotations are relative, so none is computed.
  std::vector<Tensor> hidden_states(const std::vector<TokenIds>& texts,
                                    const std::function<void(double)>& progress) const;

  KvCache make_cache(int64_t tokens) const;
  // The last token's state [1, width] after the final norm, for tokens that follow `past` others in the cache.
  Tensor last_state(std::span<const int64_t> ids, int64_t past, KvCache& cache) const;

 private:
  struct GatedFeedForward {
    GatedFeedForward(const DecoderConfig& config, const Scope& scope);
    Tensor operator()(const Tensor& x) const;

    Activation activation;
    Linear gate;
    Linear up;
    Linear down;
  };

  struct Layer {
    Layer(const DecoderConfig& config, const Scope& scope, const HeadShare& heads, bool has_experts);

    LearnedNorm before_attention;
    Linear q;
    Linear kv;
    Weight* q_gain;
    Weight* k_gain;
    Linear out;
    std::optional<LearnedNorm> after_attention;
    LearnedNorm before_feed_forward;
    std::function<Tensor(const Tensor&)> feed_forward;
    std::optional<LearnedNorm> after_feed_forward;
  };

  struct Positions {
    Tensor rope;  // [1, tokens, 1, head_dim / 2, 2]
    Tensor mask;  // [tokens, keys]
  };
  using Views = std::map<DecoderConfig::View, Positions>;
  using Recall = std::function<KeysAndValues(const KeysAndValues& own)>;

  Tensor embed(std::span<const int64_t> ids) const;
  Positions positions(const DecoderConfig::View& view, Span tokens) const;
  Views views_of(Span tokens) const;
  Tensor attend(const Layer& layer, const Tensor& x, const Positions& positions, const Recall& recall) const;
  void run(const Layer& layer, const Tensor& x, const Positions& positions, const Recall& recall = {}) const;

  DecoderConfig config_;
  WeightSet& weights_;
  Ops& ops_;
  HeadShare heads_;
  Piece embedding_;
  Blocks<Layer> layers_;
  LearnedNorm final_norm_;
};

}  // namespace mutoscope
