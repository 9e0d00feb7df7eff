#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace mutoscope {

// A ChunkSchedule is the order in which a long video's chunks are denoised. A window slides over them by one chunk per
// stage, and in each round every chunk in the window takes a step. So a chunk is one stage's steps behind the one
// before it. A window of 1 finishes each chunk before it starts the next.
struct ChunkSchedule {
  struct Visit {
    int64_t chunk;
    int64_t step;
  };

  int64_t rounds_per_stage() const { return steps / window; }
  int64_t rounds() const { return (chunks - given + window - 1) * rounds_per_stage(); }
  // The result is the chunk at the front of the window, which in the last stages is past the video's end.
  int64_t stage_of(int64_t round) const { return given + round / rounds_per_stage(); }
  bool starts_stage(int64_t round) const { return round % rounds_per_stage() == 0; }

  // The oldest chunk comes first.
  std::vector<Visit> visits(int64_t round) const {
    const int64_t stage = stage_of(round);
    std::vector<Visit> result;
    for (int64_t chunk = std::max(given, stage - window + 1); chunk <= std::min(stage, chunks - 1); ++chunk) {
      result.push_back({chunk, (stage - chunk) * rounds_per_stage() + round % rounds_per_stage()});
    }
    return result;
  }

  int64_t chunks;
  int64_t steps;  // Each chunk takes this many steps, a multiple of `window`.
  int64_t window = 1;
  int64_t given = 0;  // The first `given` chunks are finished from the start.
};

}  // namespace mutoscope
