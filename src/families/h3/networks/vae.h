#pragma once

#include "families/h3/networks/latent_scale.h"
#include "families/h3/networks/layers.h"
#include "layers/norm.h"
#include "weights/blocks.h"

namespace mutoscope::h3 {

// The decoder is a vision transformer. Each latent is one token, and gives a patch of pixels in four frames.
class VaeDecoder {
 public:
  using Config = VaeConfig;

  VaeDecoder(const VaeConfig& config, WeightSet& weights);

  const LatentScale& scale() const { return scale_; }

  // `latents` is [7, rows, width, channels] on the host, in the VAE's own scale: one row of tiles, for a chunk and the
  // start of the next. Each tile gives f32 [22, height, width, 3] on the host, with values from about -1 to 1.
  std::vector<Tensor> decode_row(const Tensor& latents) const;

 private:
  struct Block {
    Block(const VaeConfig& config, const Scope& scope);

    LearnedNorm attention_norm;
    Attention attention;
    Weight* attention_scale;
    LearnedNorm feed_forward_norm;
    SwiGlu feed_forward;
    Weight* feed_forward_scale;
  };

  VaeDecoder(const VaeConfig& config, const Scope& root);
  Tensor rope_of(const Shape& grid, int64_t tokens) const;
  Tensor pixels_of(const Tensor& patches, const Shape& grid) const;

  VaeConfig config_;
  Ops& ops_;
  LatentScale scale_;
  Linear post_quant_;
  Linear in_;
  Weight* registers_;
  Blocks<Block> blocks_;
  LearnedNorm out_norm_;
  Linear out_;
};

}  // namespace mutoscope::h3
