#pragma once

#include <optional>
#include "engine/footage.h"
#include "engine/media.h"
#include "engine/recipe.h"
#include "families/magi/networks/config.h"
#include "sampling/chunks.h"
#include "sampling/reuse.h"

namespace mutoscope::magi {

// Upstream goes on from this many frames of a video.
constexpr int64_t kPrefixFrames = 32;

// Coding holds the config's settings for the VAE.
struct Coding {
  static Coding read(const Json& whole);

  // The result is the number of video frames that these latent frames give, decoded together or chunk by chunk.
  int64_t frames_of(int64_t latent_frames) const;
  int64_t frames_of(int64_t latent_frames, const Chunking& chunking) const;

  double fps;
  int64_t tile_frames;  // A tile has this many latent frames.
  float scale;          // The sampler's latents are the VAE's times this factor.
};

// From the time `from` on, a base model follows the earlier chunks by the scale `history`, and the prompt by `text`.
struct GuidanceInterval {
  double from;
  double history;
  double text;
};

// Settings hold a checked request, with nothing left unset. Time runs from 0 (noise) to 1 (clean).
struct Settings {
  int64_t chunk_tokens() const { return element_count(chunk) / chunk[0] / (transformer.patch * transformer.patch); }
  // A prefix is not among the sampler's chunks, unless it is a lone image or a past that is shorter than a chunk.
  int64_t first_emitted() const {
    return prefix_frames < chunk[1] && (prefix_frames == 1 || footage->has_past()) ? 0 : prefix_frames;
  }
  // The video starts with this many latent frames of its past, and then has the sampler's chunks.
  int64_t past_emitted() const { return first_emitted() > 0 ? footage->past_latents : 0; }
  Chunking chunking() const {
    const int64_t own_first = (schedule.given + 1) * chunk[1] - first_emitted();
    return {(past_emitted() + own_first - 1) % chunk[1] + 1, chunk[1]};
  }
  // Chunk `index` starts at this frame of the video.
  int64_t start_of(int64_t index) const;

  // This request would repeat the same settings.
  Request request;
  TransformerConfig transformer;
  Coding coding;
  std::shared_ptr<Footage> footage;
  Shape chunk;  // [channels, frames, height, width]
  int64_t prefix_frames = 0;
  ChunkSchedule schedule;
  std::vector<float> times;                // There is one more time than there are steps.
  std::vector<float> step_sizes;           // Each round of a stage has one, if the model takes step sizes.
  std::vector<GuidanceInterval> guidance;  // The list is empty for a model that makes one pass.
  float clean_time;
  double nearly_clean_time;
  // A chunk's steps are split into equal parts, and in part i it sees `ranges[i]` chunks, including itself. If the list
  // is empty, it sees all earlier chunks.
  std::vector<int64_t> ranges;
  int64_t clean_range;
  std::optional<ReuseRule> flowcache;
  std::optional<int64_t> budget;  // The KV budget counts chunks, and is set only if the video exceeds it.
  int64_t scoring_queries = 0;
};

// `resolve_size` resolves the settings that don't depend on the prefix. The caller then reads the prefix at that size.
Settings resolve_size(const Request& request, const JobContext& context);
void resolve_sampling(Settings& settings, const ModelFolder& model, int64_t prefix_frames, const NoteSink& note);

// Attention still reaches this many chunks before the window's front. The result is empty if it reaches all of them.
std::optional<int64_t> reach_of(const Settings& settings);

}  // namespace mutoscope::magi
