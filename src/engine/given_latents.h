#pragma once

#include "engine/denoising.h"

namespace mutoscope {

// GivenLatents are what one run of the sampler takes from a job's footage, and from its earlier windows. They are in
// the layout of the VAEs' latents, and any of them may be absent.
struct GivenLatents {
  // A transformer that has timesteps for single tokens can take the past as clean latents.
  enum class Past : uint8_t { clean, noised };

  // The past and what the mask keeps become known latents of the run, whose sample has the shapes of `sample`. That may
  // hold placeholders.
  void add_to(SamplingRun& run, const Streams& sample, Past form) const;
  // Each stream of `noise` that has a clip to start from becomes that clip, at the run's first noise level.
  void start_from_clip(const SamplingRun& run, const Streams& noise) const;

  int64_t bytes() const;

  Latents past;  // The run starts with these latents. A given sound is a past that lasts to the end.
  Latents clip;
  Tensor kept;  // This is [frames, height, width], and is 1 where `clip` must stay as it is.
};

}  // namespace mutoscope
