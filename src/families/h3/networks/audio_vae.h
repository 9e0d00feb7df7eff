#pragma once

#include "families/h3/networks/latent_scale.h"
#include "layers/norm.h"

// The audio VAE is mono, so it runs once for each channel. It always runs in f32.
namespace mutoscope::h3 {

class AudioDecoder {
 public:
  using Config = AudioVaeConfig;

  AudioDecoder(const AudioVaeConfig& config, WeightSet& weights);

  // `latents` is the sampler's [channels, length, 2], and the result is f32 [2, samples]. Both are on the host.
  Tensor decode(const Tensor& latents) const;

 private:
  Ops& ops_;
  int64_t hop_;
  LatentScale scale_;
  SignalConvolution in_;
  BigVgan generator_;
};

// The encoder is DAC's (Kumar et al. 2023, arXiv:2306.06546). A block of causal attention narrows its output.
class AudioEncoder {
 public:
  using Config = AudioVaeConfig;

  AudioEncoder(const AudioVaeConfig& config, WeightSet& weights);

  // `samples` is f32 [2, count]. The result is the posterior's mean in the sampler's scale, as f32 [2, length,
  // channels]. Both are on the host.
  Tensor encode(const Tensor& samples) const;

 private:
  // A Layer is a snake followed by a convolution.
  struct Layer {
    Layer(const Scope& snake, int64_t width, const SignalConvolution& convolution);

    Weight* alpha;
    Weight* inverse_alpha;
    SignalConvolution convolution;
  };

  struct Level {
    std::vector<std::array<Layer, 2>> residuals;
    Layer downsampler;
  };

  AudioEncoder(const AudioVaeConfig& config, const Scope& encoder, const Scope& block);
  static Level level_of(const Scope& scope, int64_t width, int64_t stride);
  Tensor through(const Layer& layer, const Tensor& x) const;
  Tensor features_of(const Tensor& signal) const;
  Tensor attend(const Tensor& x) const;
  Tensor narrowed(const Tensor& features) const;
  Tensor normed(const LearnedNorm& norm, const Tensor& x) const { return ops_.normalize(x, norm.norm(), DType::f32); }

  AudioVaeConfig config_;
  Ops& ops_;
  LatentScale scale_;
  SignalConvolution in_;
  std::vector<Level> levels_;
  Layer out_;

  LearnedNorm shortcut_norm_;
  Linear shortcut_;
  LearnedNorm attention_norm_;
  Linear qkv_;
  Weight* qkv_bias_;
  Linear attention_out_;
  std::array<LearnedNorm, 2> feed_forward_norms_;
  Linear gate_;
  Linear value_;
  Linear down_;
  SignalConvolution mean_;
};

}  // namespace mutoscope::h3
