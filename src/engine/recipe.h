#pragma once

#include <functional>
#include <memory>

#include "engine/networks.h"
#include "formats/video.h"
#include "mutoscope/pipeline.h"

// How a family of models makes a video. Pipeline does all that is the same for every family.
namespace mutoscope {

class MediaReader;
class Planner;

using NoteSink = std::function<void(const std::string&)>;
// Gets how much is done, in the stage's own units.
using ProgressSink = std::function<void(double done)>;

// Wan 2.2 A14B has two transformers. A model with one has only the low-noise expert.
enum class Expert : uint8_t { high_noise, low_noise };

// The latent frames in the first chunk of a chunk-by-chunk run, and in each later one. Other runs have 0.
struct Chunking {
  int64_t first = 0;
  int64_t later = 0;
};

// As the sampler leaves them: f32 on the host, or placeholders before it has run.
struct Latents {
  Tensor video;  // [channels, frames, height, width]
  Tensor audio;  // [channels, length, bins], if the model makes sound
  Chunking chunking;

  bool is_chunked() const { return chunking.first > 0; }
};

// Where in a run a step is.
struct StepPosition {
  Expert expert;
  int64_t step;
  std::optional<int64_t> second_stage_step;
  int64_t frame = 0;  // of the video, at which the step's chunk starts
};

// Where a sampler is after a step. The tensors are views, [channels, frames, height, width].
struct Sample {
  int64_t step;
  Tensor latents;
  Tensor velocity;
  float sigma;  // the noise that is left
};

// A run between two steps, in the terms of the flags that would take it up from there.
struct Midway {
  int64_t steps_done;
  Latents sample;  // a copy
  std::vector<float> sigmas;
  std::optional<int64_t> high_noise_steps;
};

struct Hooks {
  // Called before each step. Says whether the expert's weights have changed.
  std::function<bool(const StepPosition&)> bind;
  // Called before a network that keeps its weights is used.
  std::function<void(AnyNetwork&)> load;
  ProgressSink progress;
  // Takes a chunk-by-chunk run's finished latents, which `denoise` then doesn't return.
  std::function<void(const Tensor& chunk)> emit;
  Report::Cache& cache;
  // Called after each step of a run that is not chunk by chunk.
  std::function<void(const Sample&)> preview = [](const Sample&) {};
  // Called between the steps of such a run.
  std::function<void(Midway)> reach = [](const Midway&) {};
};

// A request that has been checked against the model.
class Job {
 public:
  virtual ~Job() = default;

  // The request with nothing left unset, which would repeat this job.
  virtual const Request& settings() const = 0;
  virtual int64_t steps() const = 0;
  virtual Latents placeholders() const = 0;
  // The most guidance passes that a step has.
  virtual int64_t passes() const { return 1; }
  // Those that it reads beyond the model's.
  virtual std::vector<std::string> files() const { return {settings().inputs}; }
  // The frames of the video at which its chunks start, if it runs chunk by chunk.
  virtual std::vector<int64_t> chunk_starts() const { return {}; }
  // For the message when it doesn't fit.
  virtual std::string ways_to_shrink() const { return "lower -W, -H or --video-frames"; }
  // Called before `plan` if the adapters will change from step to step or from chunk to chunk.
  virtual void expect_changing_adapters() {}

  virtual void plan(Planner& planner) const = 0;
  // Progress runs to 1.
  virtual void encode_prompts(Networks& networks, const ProgressSink& progress) = 0;
  // Progress counts steps.
  virtual Latents denoise(Networks& networks, const Hooks& hooks) const = 0;
};

// From latents of some shape to a video.
class Decoding {
 public:
  // Gets f32 [height, width, 3] on the host, from about -1 to 1.
  using FrameSink = std::function<void(const Tensor& frame)>;
  using ChunkDecoder = std::function<void(const Tensor& latents, const FrameSink& sink)>;

  virtual ~Decoding() = default;

  virtual VideoFormat format(double fps) const = 0;
  // Also settles how the work is cut up to fit.
  virtual void plan(Planner& planner) = 0;
  // f32 [channels, samples] on the host, if the format has sound.
  virtual Tensor decode_sound(Networks& /*networks*/, const Latents& /*latents*/, const Hooks& /*hooks*/) const {
    return {};
  }
  // What must wait on disk goes beside `output`. Progress counts frames, for work that the sink doesn't see yet.
  virtual void decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks, const std::string& output,
                             const FrameSink& sink) const = 0;
  // For one video of a family that can run chunk by chunk.
  virtual ChunkDecoder start_chunks(Networks& /*networks*/, const Hooks& /*hooks*/) const { return {}; }
};

class Recipe {
 public:
  virtual ~Recipe() = default;

  virtual std::vector<Expert> experts() const { return {Expert::low_noise}; }
  virtual AnyNetwork& transformer(Networks& networks, Expert expert) const = 0;
  // What it holds on the host between jobs.
  virtual int64_t held_bytes() const = 0;
  // A job that is only to be planned can do without a tokenizer, and then assumes the longest prompts.
  virtual std::unique_ptr<Job> read_job(const Request& request, bool only_to_plan, MediaReader& media,
                                        const NoteSink& note) = 0;

  virtual double default_fps() const = 0;
  // What the VAEs take, where a size of -1 is free. The audio's is empty if the model makes no sound.
  virtual Shape video_shape() const = 0;
  virtual Shape audio_shape() const { return {}; }
  virtual std::unique_ptr<Decoding> decoding_of(const Latents& latents) const = 0;
};

// `model` must outlive it.
std::unique_ptr<Recipe> recipe_for(const ModelFolder& model);
std::unique_ptr<Recipe> wan_recipe(const ModelFolder& model);
std::unique_ptr<Recipe> ltx2_recipe(const ModelFolder& model);
std::unique_ptr<Recipe> magi_recipe(const ModelFolder& model);

inline void count_step(Report::Cache& cache, bool reused) {
  cache.steps += 1;
  cache.reused_steps += reused ? 1 : 0;
}

// Throws a RunError if the sampler has diverged. `step` counts from 0.
void check_latents(const Tensor& latents, int64_t step, int64_t steps);

}  // namespace mutoscope
