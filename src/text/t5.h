#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "formats/json.h"
#include "layers/linear.h"
#include "layers/norm.h"
#include "text/token_ids.h"
#include "weights/blocks.h"

namespace mutoscope {

struct T5Config {
  static T5Config read(const Json& config);

  int64_t vocabulary;
  int64_t width;
  int64_t heads;
  int64_t head_dim;
  int64_t hidden;
  int64_t layers;
  int64_t buckets;
  int64_t max_distance;
  float eps;
  bool gated;                // T5 1.1's gated GELU, not the first T5's ReLU
  bool bias_in_every_layer;  // umT5; T5 shares its first layer's
};

// The encoder of T5 or umT5. It runs once a prompt, so it holds one layer's weights at a time, and of the embedding
// only the rows that it needs.
class T5Encoder {
 public:
  using Config = T5Config;

  T5Encoder(const T5Config& config, WeightSet& weights);

  // Gives f32 [tokens, width] on the host for each text. Padding would be masked, so none is computed. `progress` gets
  // the fraction done.
  std::vector<Tensor> encode(const std::vector<TokenIds>& texts, const std::function<void(double)>& progress) const;

 private:
  struct Block {
    Block(const T5Config& config, const Scope& attention, const Scope& feed_forward, Piece position_table);

    LearnedNorm attention_norm;
    Linear qkv;
    Linear out;
    Piece position_table;  // [buckets, heads]
    LearnedNorm feed_forward_norm;
    Linear first;
    std::optional<Linear> gate;
    Linear second;
  };

  Tensor position_bias(const Piece& table, int64_t tokens) const;
  void run(const Block& block, const Tensor& x) const;

  T5Config config_;
  WeightSet& weights_;
  Share heads_;
  Piece embedding_;
  Blocks<Block> blocks_;
  LearnedNorm final_norm_;
};

}  // namespace mutoscope
