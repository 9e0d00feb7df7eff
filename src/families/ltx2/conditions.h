#pragma once

#include <vector>

#include "engine/timeline.h"

namespace mutoscope::ltx2 {

// A Condition is a picture or a clip that the video follows, once it is encoded.
struct Condition {
  enum class Kind : uint8_t {
    keyframe,   // At frame 0 it stands in for the video's first latent frames. Elsewhere its tokens are appended.
    reference,  // An IC-LoRA reads it beside the video, from frame 0 on.
  };

  Kind kind = Kind::keyframe;
  int64_t frame = 0;  // A keyframe starts at this frame of pixels.
  // The latents are f32 [channels, frames, rows, columns] on the host, with any strides. A plan has placeholders.
  Tensor latents;
  float strength = 1;
  int64_t downscale = 1;  // The video has this many times a reference's rows and columns.
};

// Conditions holds all that one run of the sampler is given.
struct Conditions {
  std::vector<Condition> video;  // Where two keyframes at frame 0 overlap, the later one counts.
  Tensor audio;                  // If set, the sound starts with these clean latents, [channels, length, bins].
};

// The result has what falls into the window of a whole video's conditions, with frames that count from the window's
// start. A latent frame stands for `stride` frames.
std::vector<Condition> conditions_in(const Window& window, const std::vector<Condition>& all, int64_t stride);

}  // namespace mutoscope::ltx2
