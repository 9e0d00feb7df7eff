#pragma once

#include <optional>

#include "families/ltx2/networks/config.h"
#include "families/ltx2/networks/latent_scale.h"
#include "layers/frame_stream.h"

namespace mutoscope::ltx2 {

// VaeEncoder runs the video VAE's encoder on a still image. Padding in time repeats the one frame, so every frame that
// a layer sees is the same, and only one is computed.
class VaeEncoder {
 public:
  using Config = VaeEncoderConfig;

  VaeEncoder(const VaeEncoderConfig& config, WeightSet& weights);

  // `image` is f32 [height, width, 3] in -1..1. The result is the mean of its latents, f32 [tokens, channels] in the
  // sampler's scale. Both are on the host.
  Tensor encode(const Tensor& image) const;

 private:
  struct Resnet {
    ClipConvolution first;
    ClipConvolution second;
  };

  struct Level {
    VaeEncoderConfig::Level config;
    std::vector<Resnet> resnets;
    std::optional<ClipConvolution> downsampler;
  };

  Tensor activated(const Tensor& x) const;
  Tensor downsample(const Level& level, const Tensor& x) const;
  Tensor folded(const Tensor& x, const VaeEncoderConfig::Level& level) const;

  VaeEncoderConfig config_;
  Ops& ops_;
  LatentScale scale_;
  ClipConvolution conv_in_;
  std::vector<Level> levels_;
  ClipConvolution conv_out_;
};

}  // namespace mutoscope::ltx2
