#pragma once

#include <algorithm>

#include "engine/planner.h"

// What planning has in common for the VAE's encoder and decoder.
namespace mutoscope::wan {

// In latents. Below this, a tile's margins and the layers that see the whole frame take nearly all of the memory.
constexpr int64_t kSmallestTile = 8;

// The work of a stream of latent frames, each of which is `next(stream)`.
template <typename Model, typename Next>
Work trace_stream(Planner& planner, int64_t latent_frames, const Next& next) {
  // By the fourth every convolution has its whole history, and the later ones cost the same.
  const int64_t traced = std::min<int64_t>(latent_frames, 4);
  typename Model::Stream stream;
  Work work;
  for (int64_t i = 1; i <= traced; ++i) {
    next(stream);
    work += planner.take_work() * static_cast<double>(i < traced ? 1 : latent_frames - traced + 1);
  }
  return work;
}

}  // namespace mutoscope::wan
