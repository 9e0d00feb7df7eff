#pragma once

#include <complex>
#include <vector>

#include "core/tensor.h"

namespace mutoscope {

// A MelSpectrogram takes the magnitudes of a short-time Fourier transform with a periodic Hann window, and sums them
// into bands from 0 Hz to half of the rate, with Slaney's scale and area norm. It runs on the host.
class MelSpectrogram {
 public:
  // `window` is a power of two.
  MelSpectrogram(int64_t rate, int64_t window, int64_t hop, int64_t bands);

  // `samples` is f32 [channels, count]. Frame i is centred on sample i * hop. The signal is reflected at its start, and
  // silent after its end. The result is f32 [frames, bands, channels], and holds ln(max(magnitude, floor)).
  Tensor logarithms(const Tensor& samples, Span frames, float floor) const;

 private:
  struct Band {
    size_t first_bin;
    std::vector<double> weights;
  };

  std::vector<double> magnitudes(std::span<const float> signal, int64_t centre) const;

  int64_t hop_;
  std::vector<std::complex<double>> roots_;  // Root k is exp(-2 pi i k / window).
  std::vector<Band> bands_;
};

}  // namespace mutoscope
