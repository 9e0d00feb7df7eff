#include "families/ltx2/networks/latent_scale.h"

namespace mutoscope::ltx2 {

LatentScale::LatentScale(WeightSet& weights, int64_t channels, float scaling)
    : weights_(&weights),
      mean_(Piece::whole("latents_mean", {channels})),
      deviation_(Piece::whole("latents_std", {channels})),
      scaling_(scaling) {
  weights.claim(mean_);
  weights.claim(deviation_);
}

Tensor LatentScale::rescaled(const Tensor& latents, bool toward_vae) const {
  if (latents.is_placeholder()) return Tensor::placeholder(latents.shape());
  const Tensor means = convert(weights_->read({mean_}), DType::f32);
  const Tensor deviations = convert(weights_->read({deviation_}), DType::f32);
  const std::span<const float> mean = means.floats();
  const std::span<const float> deviation = deviations.floats();
  Tensor result = convert(latents, DType::f32);
  for (size_t i = 0; float& value : result.floats()) {
    const size_t channel = i++ % mean.size();
    value = toward_vae ? value * deviation[channel] / scaling_ + mean[channel]
                       : (value - mean[channel]) * scaling_ / deviation[channel];
  }
  return result;
}

}  // namespace mutoscope::ltx2
