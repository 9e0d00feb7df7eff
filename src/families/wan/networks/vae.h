#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "families/wan/networks/config.h"
#include "families/wan/networks/vae_layers.h"
#include "layers/region.h"

namespace mutoscope::wan {

// VaeDecoder decodes with the Wan 2.1 or 2.2 VAE. Each frame goes all the way through before the next starts, so only
// the convolutions' two frames of history are held, however long the video is. The second half, `expand`, holds nearly
// all of that history, and can work on a tile.
class VaeDecoder {
 public:
  using Config = VaeConfig;
  // A FrameSink receives f32 [height, width, 3] on the host, with values from about -1 to 1.
  using FrameSink = std::function<void(const Tensor& frame)>;

  // A Stream holds the state of one video, or of one tile, between latent frames.
  struct Stream {
    CausalConvolution::History history;
    bool started = false;
  };

  VaeDecoder(const VaeConfig& config, WeightSet& weights);

  // `latent` is the next latent frame, f32 [channels, height, width] on the host, in the sampler's scale. The result is
  // its features, f32 [height, width, features].
  Tensor start(const Tensor& latent, Stream& stream) const;
  // Decodes one tile of `x`, the next whole frame of features. The first call gives one video frame, and each later
  // call gives as many as the time stride.
  void expand(Tensor x, const Tile& tile, Stream& stream, const FrameSink& sink) const;

 private:
  struct Level {
    Level(const VaeConfig& config, const Scope& scope, size_t index);

    std::vector<Resnet> resnets;
    std::optional<CausalConvolution> time_upsample;
    std::optional<UpsampleConvolution> space_upsample;
    int64_t margin = 0;  // This level and the later ones read this many of its input pixels beyond a tile.
  };

  Tensor pixels_of(const Tensor& output) const;
  Tensor denormalize(const Tensor& latent) const;
  void decode_from_level(size_t index, Tensor x, Region region, Stream& stream, const FrameSink& sink) const;
  void add_shortcut(const Tensor& input, int64_t frames, int64_t frame, const Tensor& y) const;

  VaeConfig config_;
  Ops& ops_;
  Linear post_quant_;
  CausalConvolution conv_in_;
  MiddleBlock middle_;
  std::vector<Level> levels_;
  LearnedNorm norm_out_;
  CausalConvolution conv_out_;
};

}  // namespace mutoscope::wan
