#pragma once

#include "engine/timeline.h"
#include "families/h3/conditions.h"
#include "families/h3/networks/config.h"
#include "sampling/reuse.h"
#include "sampling/schedule.h"

namespace mutoscope::h3 {

// Settings holds a request that has been checked, with nothing left unset.
struct Settings {
  Shape video_shape() const {
    return {transformer.video_channels, grid[0], grid[1] * kPatchSide, grid[2] * kPatchSide};
  }
  Shape audio_shape() const { return {transformer.audio_channels, audio_length, 2}; }

  // `request` holds the resolved values, so running it again repeats these settings.
  Request request;
  TransformerConfig transformer;
  Timeline timeline;
  Shape grid;  // A window's tokens form a grid of [latent frames, rows, columns].
  int64_t audio_length;
  SchedulerConfig scheduler;
  Schedule schedule;   // These are the video's noise levels, which serve as its timesteps too.
  double shift_ratio;  // This is the video's shift over the audio's.
  ReuseRule reuse;
};

// The result is the part of the model that holds the request's transformer.
std::string transformer_part(const ModelFolder& model, const Request& request);

Settings resolve_settings(const Request& asked, const JobContext& context);

}  // namespace mutoscope::h3
