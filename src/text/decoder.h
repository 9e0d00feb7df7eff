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

// The layers of a decoder-only language model with grouped queries: Gemma 3 or 4, Qwen3 or Qwen3-MoE. Of the embedding
// it holds only the rows that it needs.
class Decoder {
 public:
  using Config = DecoderConfig;

  // A token is at this position for this pair of a head's channels.
  using Position = std::function<double(int64_t token, int64_t pair)>;

  // The result is where the checkpoint keeps the language model.
  static Scope root_of(WeightSet& weights);

  // As a text encoder, which runs once a prompt and so holds one layer's weights at a time.
  Decoder(const DecoderConfig& config, WeightSet& weights);
  // As part of a larger network.
  Decoder(const DecoderConfig& config, const Scope& root);

  // For each text, f32 [tokens, layers + 1, width] on the host: the embeddings and each layer's output, the last one
  // after the final norm. Padding would be masked, and rotations are relative, so none is computed.
  std::vector<Tensor> hidden_states(const std::vector<TokenIds>& texts,
                                    const std::function<void(double)>& progress) const;

  // The result is f32 [tokens, width].
  Tensor embed(std::span<const int64_t> ids) const;
  // This takes such embeddings through the layers in place, with no final norm. `after_layer` may add to them.
  void run_layers(const Tensor& x, const Position& position,
                  const std::function<void(int64_t layer)>& after_layer) const;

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
    Layer(const DecoderConfig& config, const Scope& scope, const DecoderConfig::View& view, bool has_experts);

    HeadShare heads;
    int64_t head_dim;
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
    Weight* output_scale = nullptr;
  };

  struct Positions {
    Tensor rope;  // [1, tokens, 1, head_dim / 2, 2]
    // The mask of a block of queries depends only on their distance from the keys, so all blocks share this one, which
    // is the last block's: [queries in a block, keys, rounded up to whole blocks].
    Tensor mask;
  };
  using Views = std::map<DecoderConfig::View, Positions>;
  using Recall = std::function<KeysAndValues(const KeysAndValues& own)>;

  Positions positions(const DecoderConfig::View& view, Span tokens, const Position& position) const;
  // Without `position`, the tokens are numbered in order.
  Views views_of(Span tokens, const Position& position = {}) const;
  Tensor attend(const Layer& layer, const Tensor& x, const Positions& positions, const Recall& recall) const;
  void run(const Layer& layer, const Tensor& x, const Positions& positions, const Recall& recall = {}) const;

  DecoderConfig config_;
  WeightSet& weights_;
  Ops& ops_;
  HeadShare heads_;  // The cache holds these, which serves only a model whose layers are all alike.
  Piece embedding_;
  Blocks<Layer> layers_;
  std::optional<LearnedNorm> final_norm_;
};

}  // namespace mutoscope
