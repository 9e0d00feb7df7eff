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

// These interfaces say how a family makes a video. Pipeline does the work that all families share.
namespace mutoscope {

class Clip;
class MediaReader;
class Planner;
class Snapshots;
struct Footage;

// The sink receives the amount of work done, in the stage's own units.
using ProgressSink = std::function<void(double done)>;

// A chunk-by-chunk run has this many latent frames in its first chunk and in each later one. Other runs have 0.
struct Chunking {
  int64_t first = 0;
  int64_t later = 0;
};

// The latents are f32 on the host, as the sampler leaves them. Before sampling they are placeholders. A long video's
// are views of disk tensors.
struct Latents {
  Tensor video;  // [channels, frames, height, width]
  Tensor audio;  // [channels, length, bins], if the model makes audio
  Chunking chunking;

  bool is_chunked() const { return chunking.first > 0; }
};

// The result holds contiguous f32 copies, even if `latents` holds views.
Latents copy_of(const Latents& latents);

struct StepPosition {
  Expert expert;
  int64_t step;
  std::optional<int64_t> second_stage_step;
  int64_t frame = 0;  // The step's chunk or window adds its first frame here in the video.
};

struct Hooks {
  // A job calls `bind` before each step. The result is true if the expert's weights have changed.
  std::function<bool(const StepPosition&)> bind;
  // A job calls `load` before it uses a network that keeps its weights.
  std::function<void(AnyNetwork&)> load;
  ProgressSink progress;
  // `emit` receives a chunk-by-chunk run's finished latents, which `denoise` then doesn't return.
  std::function<void(const Tensor& chunk)> emit;
  Report::Cache& cache;
  // Unless a run is chunk by chunk, `preview` receives a view of the predicted clean video after each step.
  std::function<void(int64_t step, const Tensor& clean)> preview = [](int64_t, const Tensor&) {};
  // After each window of a long video, `finish_window` receives views of all the latents so far.
  std::function<void(const Latents&)> finish_window = [](const Latents&) {};
  // This is null unless the run saves its state.
  Snapshots* snapshots = nullptr;
};

// A job is a request that has been checked against the model.
class Job {
 public:
  virtual ~Job() = default;

  // The result is the request with nothing left unset, which would repeat this job.
  virtual const Request& settings() const = 0;
  virtual int64_t steps() const = 0;
  virtual Latents placeholders() const = 0;
  // No step has more guidance passes than this.
  virtual int64_t passes() const { return 1; }
  // The result is true if the transformer shares its tokens among the sequence ranks, with a SequenceSplit.
  virtual bool splits_sequence() const { return false; }
  // If the model has two experts, the high-noise one takes this many of the steps.
  virtual std::optional<int64_t> high_noise_steps() const { return std::nullopt; }
  // The job reads these files, besides the model's files and those that its settings name.
  virtual std::vector<std::string> further_files() const { return {}; }
  // The output joins the job's video with this footage, if there is any.
  virtual const Footage* footage() const { return nullptr; }
  // If the job runs chunk by chunk or in windows, those add their first frames at these places in the video.
  virtual std::vector<int64_t> chunk_starts() const { return {}; }
  // This advice goes into the error message if the job doesn't fit in memory.
  virtual Message ways_to_shrink() const { return message("lower {width}, {height} or {frames}"); }
  // Pipeline calls this before `plan` if the LoRAs will change from step to step or from chunk to chunk.
  virtual void expect_changing_adapters() {}

  // If the prompt decides the length, the job's own length is only assumed. Pipeline then encodes the prompts, asks for
  // the length, and reads the request again with it. That second job takes over the first one's encoded prompts.
  virtual bool assumes_length() const { return false; }
  virtual int64_t predict_frames(Networks& /*networks*/, const NoteSink& /*note*/) const { return *settings().frames; }
  virtual void take_prompts_from(Job& /*first*/) {}

  virtual void plan(Planner& planner) const = 0;
  // Progress runs to 1.
  virtual void encode_prompts(Networks& networks, const ProgressSink& progress) = 0;
  // Progress counts steps.
  virtual Latents denoise(Networks& networks, const Hooks& hooks) const = 0;
};

// A Decoding turns latents of one shape into a video.
class Decoding {
 public:
  // A frame is f32 [height, width, 3] on the host, with values from about -1 to 1.
  using FrameSink = std::function<void(const Tensor& frame)>;
  using ChunkDecoder = std::function<void(const Tensor& latents, const FrameSink& sink)>;

  virtual ~Decoding() = default;

  virtual VideoFormat format(double fps) const = 0;
  // Pipeline calls this before `plan` for a video in windows, whose memory must not depend on its length.
  virtual void expect_windows() {}
  // Planning also decides how the work is split to fit in memory.
  virtual void plan(Planner& planner) = 0;
  // The result is f32 [channels, samples] on the host, if the format has audio. It may be a disk tensor.
  virtual Tensor decode_audio(Networks& /*networks*/, const Latents& /*latents*/, const Hooks& /*hooks*/,
                              const std::string& /*output*/) const {
    return {};
  }
  // The sink gets the frames that come before those of the latents, if there are any.
  virtual void play_lead_in(const FrameSink& /*sink*/) const {}
  // Temporary files go beside `output`. Progress counts frames, for work that has not yet reached the sink.
  virtual void decode_frames(Networks& networks, const Latents& latents, const Hooks& hooks, const std::string& output,
                             const FrameSink& sink) const = 0;
  // The returned decoder serves one video. Only a family that can run chunk by chunk has one.
  virtual ChunkDecoder start_chunks(Networks& /*networks*/, const Hooks& /*hooks*/) const { return {}; }
};

// A job goes on from these latents, which an earlier job has saved.
struct SavedVideo {
  Latents latents;
  std::optional<double> fps;
  // A video that was joined with footage has more than its latents hold. Its file may have those frames and that sound.
  std::shared_ptr<Clip> frames;
  Tensor sound;  // [2, samples]
  int64_t sample_rate = 0;
  bool lacks_footage = false;
};

// A family uses this context while it reads a request.
struct JobContext {
  const ModelFolder& model;
  // A job that is only to be planned can do without a tokenizer, and then assumes the longest prompts.
  bool only_to_plan;
  MediaReader& media;
  NoteSink note;
  std::span<const LabelledLora> loras;
  std::optional<SavedVideo> saved;  // This is set if --extend names latents.
};

// An Identity says what a job's model and LoRAs were identified as.
struct Identity {
  // If `is_guess` is true, `guesses` records that `fact` was guessed from a file's name.
  void guess_from_name(bool is_guess, std::string_view fact);

  std::string title;  // The family's own title stands in for an empty one.
  std::vector<std::string> guesses;
};

class Recipe {
 public:
  virtual ~Recipe() = default;

  virtual std::vector<Expert> experts() const { return {Expert::low_noise}; }
  virtual AnyNetwork& transformer(Networks& networks, Expert expert) const = 0;
  // The result is the text encoder or the connectors, for a LoRA to change, or null if the family lacks that network.
  virtual AnyNetwork* text_network(Networks& /*networks*/, NetworkKind /*kind*/) const { return nullptr; }

  // The next three methods are called in this order for each job. `identify` refuses checkpoints that don't make up a
  // model. If the model or a LoRA is a distillation, `identify` also fills the request's unset settings to suit it.
  virtual Identity identify(std::span<const LabelledLora> /*loras*/, Request& /*request*/,
                            const NoteSink& /*note*/) const {
    return {};
  }
  // The request has only settings that the family takes, and each is within its row's range.
  virtual std::unique_ptr<Job> read_job(const Request& request, const JobContext& context) const = 0;
  // The check throws a LoraMismatch if the LoRAs are wrong for a job with these settings.
  virtual void check_loras(std::span<const LabelledLora> /*loras*/, const Request& /*settings*/, Identity& /*identity*/,
                           const NoteSink& /*note*/) const {}

  // Decoding needs no transformer, so it knows little of the model. The family's own title stands in for an empty one.
  virtual std::string title_for_decoding() const { return ""; }
  virtual double default_fps() const = 0;
  // The VAEs take latents of these shapes, where -1 means any size. A model without audio has an empty audio shape.
  virtual Shape video_shape() const = 0;
  virtual Shape audio_shape() const { return {}; }
  // A preview decodes these of a clip's latent frames, which are the fewest near its middle that the VAE can take.
  virtual Span preview_frames(int64_t latent_frames) const { return {latent_frames / 2, 1}; }
  virtual std::unique_ptr<Decoding> decoding_of(const Latents& latents) const = 0;
};

inline void count_step(Report::Cache& cache, bool reused) {
  cache.steps += 1;
  cache.reused_steps += reused ? 1 : 0;
}

class Diverged : public RunError {
 public:
  using RunError::RunError;
};

// The check throws Diverged if the latents are not finite. `step` counts from 0.
void check_latents(const Tensor& latents, int64_t step, int64_t steps);

}  // namespace mutoscope
