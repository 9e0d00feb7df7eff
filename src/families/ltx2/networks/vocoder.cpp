#include "families/ltx2/networks/vocoder.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace mutoscope::ltx2 {
namespace {

double dot(std::span<const float> a, std::span<const float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

Vocoder::Vocoder(const VocoderConfig& config, WeightSet& weights)
    : config_(config),
      weights_(weights),
      ops_(weights.ops()),
      base_(config.base, Scope(weights) / "vocoder"),
      extension_(config.extension, Scope(weights) / "bwe_generator"),
      fourier_basis_(Piece::whole("mel_stft.stft_fn.forward_basis", {2 * (config.window / 2 + 1), 1, config.window})),
      mel_basis_(Piece::whole("mel_stft.mel_basis", {config.mel_bins, config.window / 2 + 1})) {
  weights.claim(fourier_basis_);
  weights.claim(mel_basis_);
  weights.refuse_unclaimed([](std::string_view name) { return name == "mel_stft.stft_fn.inverse_basis"; });
}

Tensor Vocoder::operator()(const Tensor& spectrogram) const {
  const Tensor low = base_(spectrogram);
  return ops_.download(ops_.add(extension_(spectrogram_of(low)), at_output_rate(low)).permute({1, 0}));
}

// The result is a log-mel spectrogram [frames, (channel, bin)], in which each window ends where its frame ends. This is
// little work, so it runs on the host.
Tensor Vocoder::spectrogram_of(const Tensor& signal) const {
  const int64_t frames = signal.size(0) / config_.hop;
  const int64_t channels = signal.size(1);
  return ops_.table({frames, channels * config_.mel_bins}, [&](std::span<float> table) {
    const Tensor fourier = weights_.read_floats(fourier_basis_);  // The cosines come first, then the sines.
    const Tensor mel = weights_.read_floats(mel_basis_);
    const int64_t lead = config_.window - config_.hop;
    const Tensor padded = Tensor::zeros({channels, lead + signal.size(0)});
    copy_elements(ops_.download(signal).permute({1, 0}), padded.slice(1, lead, padded.size(1)));
    std::vector<float> magnitudes(mel.size(1));
    auto out = table.begin();
    for (int64_t i = 0; i < frames * channels; ++i) {
      ops_.check_for_stop();
      const std::span<const float> window =
          padded[i % channels].floats().subspan(i / channels * config_.hop, config_.window);
      for (int64_t k = 0; k < mel.size(1); ++k) {
        magnitudes[k] = static_cast<float>(
            std::hypot(dot(fourier[k].floats(), window), dot(fourier[mel.size(1) + k].floats(), window)));
      }
      for (int64_t bin = 0; bin < config_.mel_bins; ++bin) {
        *out++ = static_cast<float>(std::log(std::max(dot(mel[bin].floats(), magnitudes), 1e-5)));
      }
    }
  });
}

// The filter is a sinc under a Hann window, as in torchaudio's resampler.
Tensor Vocoder::at_output_rate(const Tensor& signal) const {
  constexpr double kRolloff = 0.99;
  constexpr double kCrossings = 6;
  constexpr int64_t kReach = 7;  // kReach is kCrossings / kRolloff, rounded up.
  const int64_t factor = config_.rate_factor;
  const Phases phases{2 * kReach * factor + 1, factor, kReach * factor};
  const Tensor filter = Tensor::empty({phases.kernel});
  for (int64_t i = 0; i < phases.kernel; ++i) {
    const double time = static_cast<double>(i - phases.padding) / static_cast<double>(factor) * kRolloff;
    const double window = std::cos(std::clamp(time, -kCrossings, kCrossings) * std::numbers::pi / kCrossings / 2);
    const double sinc = time == 0 ? 1 : std::sin(std::numbers::pi * time) / (std::numbers::pi * time);
    filter.floats()[i] = static_cast<float>(sinc * window * window * kRolloff / static_cast<double>(factor));
  }
  return ops_.resample(signal, {.taps = ops_.upload(phases.taps_of(filter)), .first = phases.first_neighbour()});
}

}  // namespace mutoscope::ltx2
