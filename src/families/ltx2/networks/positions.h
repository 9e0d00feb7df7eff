#pragma once

#include "families/ltx2/networks/attention.h"

namespace mutoscope::ltx2 {

// VideoTokens describes the video stream: first the references, then the video itself, and then the appended keyframes.
// Upstream has the references last. Attention doesn't see the order, and sparse attention takes conditioning first.
struct VideoTokens {
  // A reference has the video's own positions, and each of its tokens covers `downscale` times as many pixels a side.
  struct Reference {
    Shape grid;
    int64_t downscale;
  };

  // Keyframes have the video's rows and columns. They start at this frame of pixels.
  struct Appended {
    int64_t frame;
    int64_t latent_frames;
  };

  // The result is the run of the video's own tokens.
  Span video() const;
  int64_t frame_tokens() const { return grid[1] * grid[2]; }
  int64_t count() const;

  std::vector<Reference> references;
  Shape grid;  // [frames, rows, columns]
  std::vector<Appended> keyframes;
};

// Positions holds the rotary tables of a clip's tokens. Video and audio share only the time axis. The sequence ranks
// split the video's tokens. The audio has few, so every rank holds them all.
struct Positions {
  Positions(const Ops& ops, const Ranks& ranks, const TransformerConfig& config, const VideoTokens& tokens,
            int64_t audio_tokens, double fps);

  PerModality<Rotation> own;
  PerModality<Rotation> shared;
  Span first_frame;  // These tokens are the video's first latent frame.
};

}  // namespace mutoscope::ltx2
