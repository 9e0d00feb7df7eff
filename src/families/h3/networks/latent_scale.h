#pragma once

#include "families/h3/networks/config.h"
#include "weights/weights.h"

namespace mutoscope::h3 {

// The sampler's latents are the VAE's, less each channel's mean and over its standard deviation.
class LatentScale {
 public:
  LatentScale(LatentStatistics statistics, WeightSet& weights);

  static bool is_statistic(std::string_view tensor) { return tensor == kMean || tensor == kDeviation; }

  // Both take latents on the host with their channels last, and return a contiguous f32 copy.
  Tensor to_vae(const Tensor& latents) const { return rescaled(latents, true); }
  Tensor to_sampler(const Tensor& latents) const { return rescaled(latents, false); }

 private:
  static constexpr const char* kMean = "latents_mean";
  static constexpr const char* kDeviation = "latents_std";

  Tensor rescaled(const Tensor& latents, bool is_to_vae) const;

  LatentStatistics statistics_;
  WeightSet& weights_;
};

}  // namespace mutoscope::h3
