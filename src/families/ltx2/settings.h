#pragma once

#include <optional>

#include "engine/media.h"
#include "engine/recipe.h"
#include "families/ltx2/defaults.h"
#include "families/ltx2/networks/transformer.h"
#include "formats/checkpoint.h"
#include "sampling/guidance.h"
#include "sampling/reuse.h"
#include "sampling/schedule.h"

namespace mutoscope::ltx2 {

// A Stage is one run of the sampler.
struct Stage {
  int64_t frame_tokens() const { return grid[1] * grid[2]; }
  int64_t video_tokens() const { return grid[0] * frame_tokens(); }
  int64_t tokens() const { return video_tokens() + (has_keyframe ? frame_tokens() : 0); }
  // The tokens in this span are sampled. The others come from given images.
  Span noisy() const {
    const int64_t start = holds_first_frame ? frame_tokens() : 0;
    return {start, video_tokens() - start};
  }

  Shape grid;  // The video's tokens form a grid of [frames, rows, columns].
  bool holds_first_frame;
  bool has_keyframe;  // The keyframe is the end image, whose tokens follow the video's.
  Schedule schedule;
  std::vector<Pass> passes{{}};  // The first pass is the plain one, and the others serve guidance.
  Guidance guidance;
  // The stage encodes these images, if it has any. They are f32 [height, width, 3] at this stage's size.
  Tensor first_image;
  Tensor last_image;
};

// Settings holds a request that has been checked, with nothing left unset.
struct Settings {
  bool has_negative_prompt() const { return stages[0].passes.size() > 1 && stages[0].passes[1].prompt == 1; }
  bool has_images() const { return stages[0].holds_first_frame || stages[0].has_keyframe; }
  SchedulerConfig scheduler_of(const Stage& stage) const;
  Shape video_of(const Stage& stage) const { return {channels, stage.grid[0], stage.grid[1], stage.grid[2]}; }

  // `request` holds the resolved values, so running it again repeats these settings.
  Request request;
  TransformerConfig transformer;
  SchedulerConfig scheduler;
  int64_t channels;
  Shape audio;  // [channels, length, bins]
  std::vector<Stage> stages;
  ReuseRule reuse;
  std::optional<Checkpoint> upsampler;  // The upsampler runs between the two stages.
  bool assumes_length = false;          // The duration head is still to choose the length.
};

Settings resolve_settings(const Request& asked, const ModelFolder& model, MediaReader& media, const NoteSink& note);

}  // namespace mutoscope::ltx2
