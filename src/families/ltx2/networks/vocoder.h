#pragma once

#include "families/ltx2/networks/config.h"
#include "layers/bigvgan.h"

namespace mutoscope::ltx2 {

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
  BigVgan base_;
  BigVgan extension_;
  Piece fourier_basis_;
  Piece mel_basis_;
};

}  // namespace mutoscope::ltx2
