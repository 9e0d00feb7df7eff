#pragma once

#include <optional>
#include "engine/recipe.h"

namespace mutoscope {

// The observer gets a small copy of `frame`, which is f32 [height, width, 3] in 0..1.
void show_preview(const Tensor& frame, int64_t index, const Observer& observer);

// A Previewer shows previews of a job that does not run chunk by chunk. The VAE decodes the middle frame of the
// sampler's estimate of the clean latents as if it were a still image. A linear map to RGB would cost less, but needs
// constants for each VAE, and a map fitted on noise gets the colours wrong.
class Previewer {
 public:
  // If the VAE needs more than `spare_bytes`, there are no previews, and a note says so. Unless `interval`
  // gives the steps between previews, they are spaced by their cost.
  Previewer(const Recipe& recipe, Networks& networks, const Job& job, const Report& report, int64_t spare_bytes,
            std::optional<int64_t> interval, const Observer& observer);

  void operator()(int64_t step, const Tensor& clean_video) const;

 private:
  const Recipe& recipe_;
  Networks& networks_;
  const Observer& observer_;
  int64_t steps_;
  int64_t middle_frame_;
  std::optional<int64_t> interval_;  // The interval counts steps.
};

}  // namespace mutoscope
