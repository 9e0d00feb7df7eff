#include "layers/mel_spectrogram.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace mutoscope {
namespace {

// Slaney's scale is linear up to 1 kHz, which is 15 mels. Above that, 27 mels are a factor of 6.4.
double mel_of(double hertz) {
  return hertz < 1000 ? hertz * 15 / 1000 : 15 + 27 * std::log(hertz / 1000) / std::log(6.4);
}
double hertz_of(double mel) { return mel < 15 ? mel * 1000 / 15 : 1000 * std::pow(6.4, (mel - 15) / 27); }

}  // namespace

MelSpectrogram::MelSpectrogram(int64_t rate, int64_t window, int64_t hop, int64_t bands) : hop_(hop), roots_(window) {
  for (int64_t k = 0; k < window; ++k)
    roots_[k] = std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(window));

  const double mels_apart = mel_of(static_cast<double>(rate) / 2) / static_cast<double>(bands + 1);
  const double bin_width = static_cast<double>(rate) / static_cast<double>(window);
  const auto edge = [&](int64_t index) { return hertz_of(mels_apart * static_cast<double>(index)); };
  for (int64_t i = 0; i < bands; ++i) {
    const double low = edge(i);
    const double peak = edge(i + 1);
    const double high = edge(i + 2);
    Band& band = bands_.emplace_back(static_cast<size_t>(std::ceil(low / bin_width)));
    for (size_t bin = band.first_bin; static_cast<double>(bin) * bin_width < high; ++bin) {
      const double hertz = static_cast<double>(bin) * bin_width;
      band.weights.push_back(std::min((hertz - low) / (peak - low), (high - hertz) / (high - peak)) * 2 / (high - low));
    }
  }
}

Tensor MelSpectrogram::logarithms(const Tensor& samples, Span frames, float floor) const {
  const Shape shape{frames.count, std::ssize(bands_), samples.size(0)};
  if (samples.is_placeholder()) return Tensor::placeholder(shape);
  Tensor result = Tensor::empty(shape);
  for (int64_t channel = 0; channel < shape[2]; ++channel) {
    const Tensor signal = samples[channel];
    for (int64_t frame = 0; frame < frames.count; ++frame) {
      const std::vector<double> bins = magnitudes(signal.floats(), (frames.start + frame) * hop_);
      const std::span<float> row = result[frame].floats();
      for (int64_t index = 0; const auto& [first_bin, weights] : bands_) {
        const double sum = std::inner_product(weights.begin(), weights.end(), bins.begin() + first_bin, 0.0);
        row[index++ * shape[2] + channel] = static_cast<float>(std::log(std::max<double>(sum, floor)));
      }
    }
  }
  return result;
}

// This is Stockham's form of the fast Fourier transform, which needs no reordering.
std::vector<double> MelSpectrogram::magnitudes(std::span<const float> signal, int64_t centre) const {
  const int64_t size = std::ssize(roots_);
  std::vector<std::complex<double>> x(size);
  for (int64_t i = 0; i < size; ++i) {
    const int64_t at = std::abs(centre - size / 2 + i);
    if (at < std::ssize(signal)) x[i] = signal[at] * (1 - roots_[i].real()) / 2;
  }
  std::vector<std::complex<double>> y(size);
  for (int64_t stride = 1; stride < size; stride *= 2) {
    for (int64_t start = 0; start < size / 2; start += stride) {
      for (int64_t i = start; i < start + stride; ++i) {
        y[start + i] = x[i] + x[i + size / 2];
        y[start + i + stride] = (x[i] - x[i + size / 2]) * roots_[start];
      }
    }
    x.swap(y);
  }
  std::vector<double> result(size / 2 + 1);
  for (int64_t i = 0; i <= size / 2; ++i) result[i] = std::sqrt(std::norm(x[i]));
  return result;
}

}  // namespace mutoscope
