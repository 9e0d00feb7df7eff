#include "families/h3/networks/latent_scale.h"

#include "mutoscope/error.h"

namespace mutoscope::h3 {

LatentScale::LatentScale(LatentStatistics statistics, WeightSet& weights)
    : statistics_(std::move(statistics)), weights_(weights) {
  if (!statistics_.mean.empty()) return;
  if (!weights.checkpoint().tensors.contains(kMean)) {
    throw InputError(weights.checkpoint().name +
                     ": has no latents_mean, and comes with no config that has. "
                     "Give -m its diffusers folder, or use ComfyUI's file");
  }
  for (const char* name : {kMean, kDeviation}) weights.claim(Piece::whole(name, {statistics_.channels}));
}

Tensor LatentScale::rescaled(const Tensor& latents, bool is_to_vae) const {
  Tensor result = convert(latents, DType::f32);
  if (result.is_placeholder()) return result;
  const int64_t channels = statistics_.channels;
  const auto read = [&](const std::vector<float>& stated, const char* name) {
    return stated.empty() ? weights_.read_floats(Piece::whole(name, {channels})) : Tensor::from(stated, {channels});
  };
  const Tensor means = read(statistics_.mean, kMean);
  const Tensor deviations = read(statistics_.deviation, kDeviation);
  const std::span<const float> mean = means.floats();
  const std::span<const float> deviation = deviations.floats();
  for (int64_t index = 0; float& value : result.floats()) {
    const int64_t channel = index++ % channels;
    value = is_to_vae ? value * deviation[channel] + mean[channel] : (value - mean[channel]) / deviation[channel];
  }
  return result;
}

}  // namespace mutoscope::h3
