#pragma once

#include <optional>

#include "formats/checkpoint.h"
#include "models/ltx2/transformer.h"
#include "pipelines/recipe.h"
#include "sampling/reuse.h"
#include "sampling/schedule.h"

namespace mutoscope::ltx2 {

constexpr double kDefaultFps = 24;

// One run of the sampler.
struct Stage {
  Shape grid;  // the video's frames, rows and columns of tokens
  Schedule schedule;
  std::vector<Pass> passes{{}};              // the first is the plain one
  std::vector<PerModality<double>> weights;  // with which guidance moves away from each of the others
};

// A request that has been checked, with nothing left unset.
struct Settings {
  bool has_negative_prompt() const { return stages[0].passes.size() > 1 && stages[0].passes[1].prompt == 1; }
  Shape video_of(const Stage& stage) const { return {channels, stage.grid[0], stage.grid[1], stage.grid[2]}; }

  // The same settings as a request that would repeat them.
  Request request;
  TransformerConfig transformer;
  SchedulerConfig scheduler;
  int64_t channels;
  Shape audio;  // [channels, length, bins]
  std::vector<Stage> stages;
  ReuseRule reuse;
  std::optional<Checkpoint> upsampler;  // between two stages
};

Settings resolve_settings(const Request& asked, const ModelFolder& model, const NoteSink& note);

}  // namespace mutoscope::ltx2
