#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "engine/networks.h"
#include "formats/decoding.h"
#include "formats/video.h"
#include "model_files/family.h"
#include "model_files/lora_labels.h"
#include "mutoscope/pipeline.h"
#include "settings/message.h"

// How a family of models makes a video. Pipeline does all that is the same for every family.
namespace mutoscope {

class MediaReader;
class Planner;

// Gets how much is done, in the stage's own units.
using ProgressSink = std::function<void(double done)>;

// The latent frames in the first chunk of a chunk-by-chunk run, and in each later one. Other runs have 0.
struct Chunking {
  int64_t first = 0;
  int64_t later = 0;
};

// As the sampler leaves them: f32 on the host, or placeholders before it has run.
struct Latents {
  Tensor video;  // [channels, frames, height, width]
  Tensor audio;  // [channels, length, bins], if the model makes audio
  Chunking chunking;

  bool is_chunked() const { return chunking.first > 0; }
};

// Gives contiguous copies of latents that are views.
Latents copy_of(const Latents& latents);

// Where in a run a step is.
struct StepPosition {
  Expert expert;
  int64_t step;
  std::optional<int64_t> second_stage_step;
  int64_t frame = 0;  // of the video, at which the step's chunk starts
};

// A run between two steps, in the terms of the flags that would take it up from there.
struct Midway {
  int64_t steps_done;
  Latents sample;  // a copy
  std::vector<float> sigmas;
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
  // Called after each step of a run that is not chunk by chunk, with a view of the predicted clean video.
  std::function<void(int64_t step, const Tensor& clean)> preview = [](int64_t, const Tensor&) {};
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
  // How many of its steps the high-noise expert takes, if the model has two.
  virtual std::optional<int64_t> high_noise_steps() const { return std::nullopt; }
  // Those that it reads beyond the model's and those that its settings name.
  virtual std::vector<std::string> further_files() const { return {}; }
  // The frames of the video at which its chunks start, if it runs chunk by chunk.
  virtual std::vector<int64_t> chunk_starts() const { return {}; }
  // For the message when it doesn't fit.
  virtual Message ways_to_shrink() const { return message("lower {width}, {height} or {frames}"); }
  // Called before `plan` if the LoRAs will change from step to step or from chunk to chunk.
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
  // f32 [channels, samples] on the host, if the format has audio.
  virtual Tensor decode_audio(Networks& /*networks*/, const Latents& /*latents*/, const Hooks& /*hooks*/) const {
    return {};
  }
  // What must wait on disk goes beside `output`. Progress counts frames, for work that the sink doesn't see yet.
  virtual void decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks, const std::string& output,
                             const FrameSink& sink) const = 0;
  // For one video of a family that can run chunk by chunk.
  virtual ChunkDecoder start_chunks(Networks& /*networks*/, const Hooks& /*hooks*/) const { return {}; }
};

// What a family has at hand while it reads a request.
struct JobContext {
  const ModelFolder& model;
  // A job that is only to be planned can do without a tokenizer, and then assumes the longest prompts.
  bool only_to_plan;
  MediaReader& media;
  NoteSink note;
};

// What a job's model and LoRAs are taken for.
struct Identity {
  // Records that a fact rests on a file's name, if it does.
  void guess_from_name(bool is_guess, std::string_view fact);

  std::string title;  // The family's own title stands in for an empty one.
  std::vector<std::string> guesses;
};

class Recipe {
 public:
  virtual ~Recipe() = default;

  virtual std::vector<Expert> experts() const { return {Expert::low_noise}; }
  virtual AnyNetwork& transformer(Networks& networks, Expert expert) const = 0;
  // Gives the text encoder or the connectors, for a LoRA to change. It gives null for one that the family lacks.
  virtual AnyNetwork* text_network(Networks& /*networks*/, NetworkKind /*kind*/) const { return nullptr; }

  // The next three are called in this order for each job. The first refuses checkpoints that don't make up a model. If
  // the model or a LoRA is a distillation, it gives the request the settings for that wherever it has none.
  virtual Identity identify(std::span<const LabelledLora> /*loras*/, Request& /*request*/,
                            const NoteSink& /*note*/) const {
    return {};
  }
  // The request has only settings that the family takes, and each is within its row's range.
  virtual std::unique_ptr<Job> read_job(const Request& request, const JobContext& context) const = 0;
  // Throws a LoraMismatch if the LoRAs are wrong for a job with these settings.
  virtual void check_loras(std::span<const LabelledLora> /*loras*/, const Request& /*settings*/, Identity& /*identity*/,
                           const NoteSink& /*note*/) const {}

  // Decoding needs no transformer, so it knows little of the model. The family's own title stands in for an empty one.
  virtual std::string title_for_decoding() const { return ""; }
  virtual double default_fps() const = 0;
  // What the VAEs take, where a size of -1 is free. The audio's is empty if the model makes no audio.
  virtual Shape video_shape() const = 0;
  virtual Shape audio_shape() const { return {}; }
  virtual std::unique_ptr<Decoding> decoding_of(const Latents& latents) const = 0;
};

inline void count_step(Report::Cache& cache, bool reused) {
  cache.steps += 1;
  cache.reused_steps += reused ? 1 : 0;
}

// Throws a RunError if the sampler has diverged. `step` counts from 0.
void check_latents(const Tensor& latents, int64_t step, int64_t steps);

}  // namespace mutoscope
