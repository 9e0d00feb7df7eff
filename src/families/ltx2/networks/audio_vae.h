#pragma once

#include <optional>

#include "families/ltx2/networks/config.h"
#include "families/ltx2/networks/latent_scale.h"

namespace mutoscope::ltx2 {

// The audio VAE's decoder treats a spectrogram as an image with a row per time step, and runs in f32.
class AudioDecoder {
 public:
  using Config = AudioVaeConfig;

  AudioDecoder(const AudioVaeConfig& config, WeightSet& weights);

  // `latents` is f32 [channels, length, bins] on the host, in the sampler's scale. The result is the log-mel
  // spectrogram [4 * length - 3, (audio channel, bin)] on the device.
  Tensor decode(const Tensor& latents) const;

 private:
  // This convolution is causal: an output row sees no later rows.
  struct Convolution {
    Convolution(const Scope& scope, int64_t in, int64_t out, int64_t side = 3);
    Tensor operator()(const Tensor& x) const;

    Ops* ops;
    Weight* filter;
    Weight* bias;
  };

  struct Resnet {
    Resnet(const Scope& scope, int64_t in, int64_t out);

    Convolution first;
    Convolution second;
    std::optional<Convolution> shortcut;
  };

  struct Level {
    std::vector<Resnet> resnets;
    std::optional<Convolution> upsampler;
  };

  Tensor activated(const Tensor& x) const;

  Ops& ops_;
  LatentScale scale_;
  Convolution conv_in_;
  std::vector<Level> levels_;
  Convolution conv_out_;
};

}  // namespace mutoscope::ltx2
