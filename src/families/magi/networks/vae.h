#pragma once

#include <optional>

#include "families/magi/networks/config.h"
#include "layers/feed_forward.h"
#include "layers/norm.h"
#include "weights/blocks.h"

// The VAE's encoder and decoder each work on one tile. Both take and return f32 [frames, height, width, channels] on
// the host, with pixels from -1 to 1.
namespace mutoscope::magi {

// The encoder and the decoder are each built around this vision transformer.
class Vit {
 public:
  Vit(const VaeConfig& config, const Scope& scope);

  // `tokens` and the result are both f32 [tokens, width], for the tokens of `grid`.
  Tensor operator()(const Tensor& tokens, const Shape& grid) const;

 private:
  struct Block {
    Block(const VaeConfig& config, const Scope& scope);

    std::optional<LearnedNorm> before_attention;
    Linear qkv;
    Linear out;
    LearnedNorm before_feed_forward;
    FeedForward feed_forward;
  };

  Tensor positions_of(const Shape& grid) const;

  VaeConfig config_;
  Ops& ops_;
  Weight* class_token_;
  Weight* positions_;
  Blocks<Block> blocks_;
  LearnedNorm norm_;
};

class VaeEncoder {
 public:
  using Config = VaeConfig;

  VaeEncoder(const VaeConfig& config, WeightSet& weights);

  // The result is the mean of the latent distribution. Frames past the last whole patch are left out, and too few
  // frames for one patch count as a still image.
  Tensor operator()(const Tensor& pixels) const;

 private:
  VaeConfig config_;
  Ops& ops_;
  Linear patch_embedding_;
  Vit vit_;
  Linear last_;
};

class VaeDecoder {
 public:
  using Config = VaeConfig;

  VaeDecoder(const VaeConfig& config, WeightSet& weights);

  // A lone latent frame gives one frame, as it does upstream.
  Tensor operator()(const Tensor& latents) const;

 private:
  VaeConfig config_;
  Ops& ops_;
  Linear first_;
  Vit vit_;
  std::optional<Linear> projection_;
  std::optional<LearnedNorm> projection_norm_;
  Weight* filter_;
  Weight* bias_;
};

}  // namespace mutoscope::magi
