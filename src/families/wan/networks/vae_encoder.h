#pragma once

#include <vector>

#include "families/wan/networks/config.h"
#include "families/wan/networks/vae_layers.h"
#include "layers/region.h"

namespace mutoscope::wan {

// VaeEncoder encodes with the Wan 2.1 or 2.2 VAE. Like the decoder, it takes one frame at a time. The first half,
// `shrink`, holds nearly all of the memory, and can work on a tile.
class VaeEncoder {
 public:
  using Config = VaeEncoderConfig;

  // A Stream holds the state of one video, or of one tile, between frames.
  struct Stream {
    CausalConvolution::History history;
    std::map<size_t, Tensor> waiting;  // Each level keeps the input that its shortcut will pair with the next one.
    int64_t frames = 0;
  };

  VaeEncoder(const Config& config, WeightSet& weights);

  // `frame` is the next frame, f32 [height, width, 3] in -1..1 on the host. The first frame, and each that completes a
  // time stride, gives the features of a tile of latents, f32 [rows, columns, features]. Other frames give no tensor.
  Tensor shrink(const Tensor& frame, const Tile& tile, Stream& stream) const;
  // `x` is the next whole frame of features. The result is the mean of its latents in the sampler's scale, f32
  // [channels, height, width] on the host.
  Tensor finish(Tensor x, Stream& stream) const;

 private:
  struct Level {
    std::vector<Resnet> resnets;
    std::optional<DownsampleConvolution> space_downsample;
    std::optional<CausalConvolution> time_downsample;
  };

  static std::vector<Level> levels_of(const Config& config, const Scope& blocks);
  Tensor to_patches(const Tensor& blocks) const;
  Tensor run_level(size_t index, Tensor x, int64_t position, Stream& stream) const;
  Tensor shortcut(const std::vector<Tensor>& inputs, const Shape& output) const;
  Tensor normalize(const Tensor& mean) const;

  Config config_;
  Ops& ops_;
  CausalConvolution conv_in_;
  std::vector<Level> levels_;
  MiddleBlock middle_;
  LearnedNorm norm_out_;
  CausalConvolution conv_out_;
  Linear quant_;
  int64_t margin_;  // `shrink` reads this many latents beyond a tile.
};

}  // namespace mutoscope::wan
