#pragma once

#include <span>
#include <vector>
#include "core/tensor.h"

namespace mutoscope {

// How the passes of a step combine into one velocity. The first pass is the plain one, and each further pass is a
// worse prediction to move away from.
struct Guidance {
  size_t passes() const { return 1 + (cfg_scale > 1 ? 1 : weights.size()); }

  // Works in place on the first of `velocities`, which has every pass's velocity of one stream. `sample` is that
  // stream's. All are f32 on the host.
  void apply(size_t stream, std::span<const Tensor> velocities, const Tensor& sample, double sigma) const;

  // Above 1, this gives classifier-free guidance of the velocity, with one further pass.
  double cfg_scale = 1;

  // Otherwise the predicted clean sample moves away from each further pass's, by weights[pass - 1][stream] times the
  // difference. Its spread then goes the share `rescale` of the way back (Lin et al. 2024, arXiv:2305.08891).
  std::vector<std::vector<double>> weights;
  double rescale = 0;
};

}  // namespace mutoscope
