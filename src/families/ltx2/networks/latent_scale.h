#pragma once

#include "weights/weights.h"

namespace mutoscope::ltx2 {

// Between the latents that the sampler sees and a VAE's own. It reads the VAE's statistics when it is used.
class LatentScale {
 public:
  LatentScale(WeightSet& weights, int64_t channels, float scaling = 1);

  // Both work on the host, on tensors [..., channels] of any strides, and give new ones.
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
