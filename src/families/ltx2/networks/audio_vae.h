#pragma once

#include <optional>

#include "families/ltx2/networks/config.h"
#include "families/ltx2/networks/latent_scale.h"

// The audio VAE treats a spectrogram as an image with a row per time step, and runs in f32.
namespace mutoscope::ltx2 {

// This convolution is causal: an output row sees no later rows.
struct AudioConvolution {
  AudioConvolution(const Scope& scope, int64_t in, int64_t out, int64_t side = 3);
  Tensor operator()(const Tensor& x) const;

  Ops* ops;
  Weight* filter;
  Weight* bias;
};

struct AudioResnet {
  AudioResnet(const Scope& scope, int64_t in, int64_t out);
  Tensor operator()(const Tensor& x) const;

  AudioConvolution first;
  AudioConvolution second;
  std::optional<AudioConvolution> shortcut;
};

struct AudioLevel {
  std::vector<AudioResnet> resnets;
  std::optional<AudioConvolution> resampler;
};

class AudioEncoder {
 public:
  using Config = AudioEncoderConfig;

  AudioEncoder(const AudioEncoderConfig& config, WeightSet& weights);

  const AudioVaeConfig& config() const { return config_; }

  // `spectrogram` is the log-mel spectrogram, f32 [4 * length, bins, 2]. The result is the mean of its latents in the
  // sampler's scale, f32 [channels, length, bins / 4]. Both are on the host.
  Tensor encode(const Tensor& spectrogram) const;

 private:
  AudioVaeConfig config_;
  Ops& ops_;
  LatentScale scale_;
  AudioConvolution conv_in_;
  std::vector<AudioLevel> levels_;
  AudioConvolution conv_out_;
};

class AudioDecoder {
 public:
  using Config = AudioVaeConfig;

  AudioDecoder(const AudioVaeConfig& config, WeightSet& weights);

  // `latents` is f32 [channels, length, bins] on the host, in the sampler's scale. The result is the log-mel
  // spectrogram [4 * length - 3, (audio channel, bin)] on the device.
  Tensor decode(const Tensor& latents) const;

 private:
  Ops& ops_;
  LatentScale scale_;
  AudioConvolution conv_in_;
  std::vector<AudioLevel> levels_;
  AudioConvolution conv_out_;
};

}  // namespace mutoscope::ltx2
