#pragma once

#include "weights/weights.h"

namespace mutoscope::ltx2 {

// A LatentScale converts latents between the sampler's scale and a VAE's. It reads the VAE's statistics on each use.
class LatentScale {
 public:
  LatentScale(WeightSet& weights, int64_t channels, float scaling = 1);

  // Both functions take host tensors [..., channels] of any strides, and return new tensors.
  Tensor to_vae(const Tensor& latents) const { return rescaled(latents, true); }
  Tensor to_sampler(const Tensor& latents) const { return rescaled(latents, false); }

 private:
  Tensor rescaled(const Tensor& latents, bool toward_vae) const;

  const WeightSet* weights_;
  Piece mean_;
  Piece deviation_;
  float scaling_;
};

}  // namespace mutoscope::ltx2
