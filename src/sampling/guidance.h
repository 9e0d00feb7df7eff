#pragma once

#include <span>
#include <vector>
#include "core/tensor.h"

namespace mutoscope {

// Guidance combines the passes of a step into one velocity. The first pass is the plain one, and each further pass is a
// worse prediction to move away from.
struct Guidance {
  size_t passes() const { return 1 + (cfg_scale > 1 ? 1 : weights.size()); }

  // `velocities` has each pass's velocity for one stream, and the result overwrites the first. `sample` is that
  // stream's sample. All tensors are f32 on the host.
  void apply(size_t stream, std::span<const Tensor> velocities, const Tensor& sample, double sigma) const;

  // A scale above 1 gives classifier-free guidance of the velocity, with one further pass.
  double cfg_scale = 1;

  // Otherwise the predicted clean sample moves away from each further pass's, by weights[pass - 1][stream] times the
  // difference. Its standard deviation then moves the fraction `rescale` of the way back to the unguided one (Lin et
  // al. 2024, arXiv:2305.08891).
  std::vector<std::vector<double>> weights;
  double rescale = 0;
};

}  // namespace mutoscope
