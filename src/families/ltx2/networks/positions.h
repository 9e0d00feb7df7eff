#pragma once

#include "families/ltx2/networks/attention.h"

namespace mutoscope::ltx2 {

// Positions holds the rotary tables of a clip's tokens. Video and audio share only the time axis. The sequence ranks
// split the video's tokens. The audio has few, so every rank holds them all.
struct Positions {
  // `grid` is the video's frames, rows and columns of tokens. With a `keyframe`, one more frame of tokens follows
  // them: an image that stands at the start of the last latent frame.
  Positions(const Ops& ops, const Ranks& ranks, const TransformerConfig& config, const Shape& grid, bool keyframe,
            int64_t audio_tokens, double fps);

  PerModality<Rotation> own;
  PerModality<Rotation> shared;
};

}  // namespace mutoscope::ltx2
