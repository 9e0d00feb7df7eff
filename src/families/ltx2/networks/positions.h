#pragma once

#include "families/ltx2/networks/attention.h"

namespace mutoscope::ltx2 {

// Where a clip's tokens are. Video and audio meet on the time axis alone.
struct Positions {
  // `grid` is the video's frames, rows and columns of tokens. With a `keyframe`, one more frame of tokens follows
  // them: an image that stands at the start of the last latent frame.
  Positions(const Ops& ops, const TransformerConfig& config, const Shape& grid, bool keyframe, int64_t audio_tokens,
            double fps);

  PerModality<Rotation> own;
  PerModality<Rotation> shared;
};

}  // namespace mutoscope::ltx2
