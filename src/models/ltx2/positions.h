#pragma once

#include "models/ltx2/attention.h"

namespace mutoscope::ltx2 {

// Where a clip's tokens are. Video and audio meet on the time axis alone.
struct Positions {
  // `grid` is the video's frames, rows and columns of tokens.
  Positions(const Ops& ops, const TransformerConfig& config, const Shape& grid, int64_t audio_tokens, double fps);

  PerModality<Rotation> own;
  PerModality<Rotation> shared;
};

}  // namespace mutoscope::ltx2
