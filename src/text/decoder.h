#pragma once

#include <functional>

#include "formats/json.h"
#include "layers/linear.h"
#include "layers/norm.h"
#include "text/token_ids.h"
#include "weights/blocks.h"

namespace mutoscope {

struct DecoderConfig {
  // How one layer sees positions.
  struct View {
    double theta;
    double stretch;  // positions are divided by it
    int64_t window;  // of keys, counting the query's own

    auto operator<=>(const View&) const = default;
  };

  // Gemma 3's, from the config of the text model or of the whole one.
  static DecoderConfig read(const Json& whole);

  int64_t vocabulary;
  int64_t width;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t hidden;
  float eps;
  float embedding_scale;
  float attention_scale;
  Activation activation;
  std::vector<View> layers;
};

// A decoder-only language model with grouped queries. As a text encoder it runs once a prompt, so it holds one layer's
// weights at a time, and of the embedding only the rows that it needs.
class Decoder {
 public:
  using Config = DecoderConfig;

  Decoder(const DecoderConfig& config, WeightSet& weights);

  // For each text, f32 [tokens, layers + 1, width] on the host: the embeddings and each layer's output, the last one
  // after the final norm. Padding would be masked, and rotations are relative, so none is computed.
  std::vector<Tensor> hidden_states(const std::vector<TokenIds>& texts,
                                    const std::function<void(double)>& progress) const;

 private:
  struct Layer {
    Layer(const DecoderConfig& config, const Scope& scope);

    LearnedNorm before_attention;
    Linear q;
    Linear kv;
    Weight* q_gain;
    Weight* k_gain;
    Linear out;
    LearnedNorm after_attention;
    LearnedNorm before_feed_forward;
    Linear gate;
    Linear up;
    Linear down;
    LearnedNorm after_feed_forward;
  };

  struct Positions {
    Tensor rope;  // [1, tokens, 1, head_dim / 2, 2]
    Tensor mask;  // [tokens, tokens]
  };

  Decoder(const DecoderConfig& config, const Scope& root);
  Positions positions(const DecoderConfig::View& view, int64_t tokens) const;
  Tensor attend(const Layer& layer, const Tensor& x, const Positions& positions) const;
  void run(const Layer& layer, const Tensor& x, const Positions& positions) const;

  DecoderConfig config_;
  WeightSet& weights_;
  Ops& ops_;
  Piece embedding_;
  Blocks<Layer> layers_;
  LearnedNorm final_norm_;
};

}  // namespace mutoscope
