#pragma once

#include <optional>
#include "engine/media.h"
#include "engine/recipe.h"
#include "families/magi/networks/config.h"
#include "sampling/chunks.h"
#include "sampling/reuse.h"

namespace mutoscope::magi {

// What the config says about the VAE's use.
struct Coding {
  static Coding read(const Json& whole);

  // Of the video that this many latent frames give when they are decoded together.
  int64_t frames_of(int64_t latent_frames) const;
  int64_t frames_of(int64_t latent_frames, const Chunking& chunking) const;

  double fps;
  int64_t tile_frames;  // latent
  float scale;          // from the VAE's latents to the sampler's
};

// From this time on, how strongly a base model follows the earlier chunks and the text.
struct GuidanceInterval {
  double from;
  double history;
  double text;
};

// A request that has been checked, with nothing left unset. Time runs from 0 (noise) to 1 (clean).
struct Settings {
  int64_t chunk_tokens() const { return element_count(chunk) / chunk[0] / (transformer.patch * transformer.patch); }
  // A prefix is not part of the video, unless it is a lone image.
  int64_t first_emitted() const { return prefix_frames == 1 && chunk[1] > 1 ? 0 : prefix_frames; }
  Chunking chunking() const { return {(schedule.given + 1) * chunk[1] - first_emitted(), chunk[1]}; }
  // The frame of the video at which a chunk starts.
  int64_t start_of(int64_t index) const;

  // The same settings as a request that would repeat them.
  Request request;
  TransformerConfig transformer;
  Coding coding;
  Shape chunk;  // [channels, frames, height, width]
  int64_t prefix_frames = 0;
  ChunkSchedule schedule;
  std::vector<float> times;                // one more than there are steps
  std::vector<float> step_sizes;           // for each round of a stage, if the model is told them
  std::vector<GuidanceInterval> guidance;  // none for a model that makes one pass
  float clean_time;
  double nearly_clean_time;
  // How many chunks one sees, itself included, in equal parts of its steps. With none it sees all.
  std::vector<int64_t> ranges;
  int64_t clean_range;
  std::optional<ReuseRule> flowcache;
  std::optional<int64_t> budget;  // in chunks, if it is reached
  int64_t scoring_queries = 0;
};

// All that doesn't depend on the prefix, which is then read at this size.
Settings resolve_size(const Request& request, const ModelFolder& model, MediaReader& media, const NoteSink& note);
void resolve_sampling(Settings& settings, const ModelFolder& model, int64_t prefix_frames, const NoteSink& note);

// How many chunks before the window's front are still seen, or nothing if all are.
std::optional<int64_t> reach_of(const Settings& settings);

}  // namespace mutoscope::magi
