#pragma once

#include "families/ltx2/networks/config.h"
#include "layers/signal.h"

namespace mutoscope::ltx2 {

// A Generator is a BigVGAN (Lee et al. 2023, arXiv:2206.04658), from a spectrogram [frames, bins] to a signal, in f32.
class Generator {
 public:
  Generator(const VocoderConfig::Generator& config, const Scope& scope);

  Tensor operator()(const Tensor& spectrogram) const;

 private:
  // Snake computes x + sin(alpha * x)^2 / beta at a higher sample rate, so that its overtones don't alias.
  struct Snake {
    Snake(const VocoderConfig::Generator& config, const Scope& scope, int64_t width);
    Tensor operator()(const Tensor& x) const;

    Ops* ops;
    Phases phases;
    Weight* up;
    Weight* alpha;
    Weight* inverse_beta;
    Weight* down;
  };

  struct Residual {
    Snake first_snake;
    SignalConvolution dilated;
    Snake second_snake;
    SignalConvolution plain;
  };

  struct Level {
    SignalConvolution upsampler;
    std::vector<std::vector<Residual>> resnets;  // The resnets' results are averaged.
  };

  Ops& ops_;
  SignalConvolution conv_in_;
  std::vector<Level> levels_;
  Snake snake_out_;
  SignalConvolution conv_out_;
};

// One generator makes the audio at a low sample rate. A second reads its spectrogram, and adds the higher frequencies.
class Vocoder {
 public:
  using Config = VocoderConfig;

  Vocoder(const VocoderConfig& config, WeightSet& weights);

  // `spectrogram` is on the device. The result is f32 [channels, samples] on the host, with values from about -1 to 1.
  Tensor operator()(const Tensor& spectrogram) const;

 private:
  Tensor spectrogram_of(const Tensor& signal) const;
  Tensor at_output_rate(const Tensor& signal) const;

  VocoderConfig config_;
  WeightSet& weights_;
  Ops& ops_;
  Generator base_;
  Generator extension_;
  Piece fourier_basis_;
  Piece mel_basis_;
};

}  // namespace mutoscope::ltx2
