#pragma once

#include <optional>
#include "engine/recipe.h"

namespace mutoscope {

// Hands on a small copy of a frame, which is f32 [height, width, 3] in 0..1.
void show_preview(const Tensor& frame, int64_t index, const Observer& observer);

// Previews a job that is not chunk by chunk. The VAE decodes the middle frame of the sampler's estimate of the clean
// latents as if it were a still. A linear map to RGB would cost less, but needs constants for each VAE: one fitted on
// noise gets the colours wrong.
class Previewer {
 public:
  // It shows nothing, and says so, if the VAE needs more than `spare_bytes`.
  Previewer(const Recipe& recipe, Networks& networks, const Job& job, const Report& report, int64_t spare_bytes,
            const Observer& observer);

  void operator()(int64_t step, const Tensor& clean_video) const;

 private:
  const Recipe& recipe_;
  Networks& networks_;
  const Observer& observer_;
  int64_t steps_;
  int64_t middle_frame_;
  std::optional<int64_t> interval_;  // in steps
};

}  // namespace mutoscope
