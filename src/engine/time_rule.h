#pragma once

#include <algorithm>

#include "core/tensor.h"

namespace mutoscope {

// A TimeRule says how a model's latents lie in time. Its clips grow in units: a clip of n units has
// `first_frames + n * unit_frames` frames, and `first_latents + n * unit_latents` latent frames.
struct TimeRule {
  int64_t frames_in(int64_t units) const { return first_frames + units * unit_frames; }
  int64_t latents_in(int64_t units) const { return first_latents + units * unit_latents; }
  // Both round down, and give 0 for a clip that is too short.
  int64_t units_of_frames(int64_t frames) const { return std::max<int64_t>(frames - first_frames, 0) / unit_frames; }
  int64_t units_of_latents(int64_t count) const { return std::max<int64_t>(count - first_latents, 0) / unit_latents; }

  // The result is the latent frame that holds `frame`. A unit of several latent frames starts with one for a lone
  // frame, as any clip does.
  int64_t latent_of(int64_t frame) const {
    if (unit_latents == 1) return ceil_div(frame, unit_frames);
    return frame / unit_frames * unit_latents + ceil_div(frame % unit_frames, (unit_frames - 1) / (unit_latents - 1));
  }

  int64_t first_frames = 1;
  int64_t unit_frames;
  int64_t first_latents = 1;
  int64_t unit_latents = 1;
  double audio_rate = 0;  // A model that makes audio has this many latents of it a second.
};

}  // namespace mutoscope
