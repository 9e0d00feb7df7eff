#pragma once

#include <optional>

#include "engine/timeline.h"
#include "families/ltx2/defaults.h"
#include "families/ltx2/networks/transformer.h"
#include "families/ltx2/sources.h"
#include "formats/checkpoint.h"
#include "sampling/guidance.h"
#include "sampling/reuse.h"
#include "sampling/schedule.h"

namespace mutoscope::ltx2 {

// A Stage is one run of the sampler.
struct Stage {
  Shape grid;  // A window's tokens form a grid of [frames, rows, columns].
  Schedule schedule;
  std::vector<Pass> passes{{}};  // The first pass is the plain one, and the others serve guidance.
  Guidance guidance;
  std::vector<Source> sources;
  // In place of any source, this second stage holds the first frame as the upsampler leaves it.
  bool keeps_first_frame = false;
};

// Settings holds a request that has been checked, with nothing left unset.
struct Settings {
  bool has_negative_prompt() const { return stages[0].passes.size() > 1 && stages[0].passes[1].prompt == 1; }
  bool has_images() const { return !stages[0].sources.empty() || timeline.has_clip(); }
  // The whole sound is given, by --audio or by the clip that is changed.
  bool follows_sound() const { return timeline.footage->replaces_sound(); }
  // The job has conditions that diffusers' text-to-video and image-to-video pipelines don't take. Its condition
  // pipelines resize pictures and draw noise in ways of their own.
  bool runs_as_condition_pipeline() const {
    return !request.end_image.empty() || !request.keyframes.empty() || !request.ref_videos.empty();
  }
  SchedulerConfig scheduler_of(const Stage& stage) const;
  Shape video_of(const Stage& stage) const { return {channels, stage.grid[0], stage.grid[1], stage.grid[2]}; }

  // `request` holds the resolved values, so running it again repeats these settings.
  Request request;
  TransformerConfig transformer;
  SchedulerConfig scheduler;
  int64_t channels;
  Timeline timeline;
  Shape audio;  // These are a window's audio latents: [channels, length, bins].
  std::vector<Stage> stages;
  ReuseRule reuse;
  std::optional<Checkpoint> upsampler;  // The upsampler runs between the two stages.
  bool assumes_length = false;          // The duration head is still to choose the length.
};

Settings resolve_settings(const Request& asked, const JobContext& context);

}  // namespace mutoscope::ltx2
