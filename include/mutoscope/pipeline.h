#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include "mutoscope/adapter.h"
#include "mutoscope/error.h"
#include "mutoscope/request.h"

namespace mutoscope {

/// Which model to run, and where. Later versions add fields, so set them by name.
struct Options {
  std::string model = "demo";    ///< a model's folder or single file, "demo" or "demo-causal"
  std::string backend = "auto";  ///< "cuda", "cpu" or "reference"; "auto" takes a GPU if it can
  /// Of the large matmuls: "f32", "bf16", "int8" or "fp8". "auto" is 8 bits only for a transformer stored as integers.
  std::string type = "auto";
  int threads = 0;  ///< 0 for one on each core
  /// In bytes, of the GPU if there is one. The default is what is free. Blocks stream from the file to stay inside it,
  /// and a job that still needs more is refused.
  std::optional<int64_t> max_memory;
  /// Keeps weights in memory from one video to the next, if they fit. Otherwise each network leaves when its work is
  /// done.
  bool keep_loaded = true;
  /// "immediately" fuses LoRAs into the weights, which costs nothing per step. "at_runtime" runs them as a side
  /// branch, which makes a swap all but free. "auto" fuses unless the weights are quantised.
  std::string adapter_mode = "auto";

  /// Each replaces one part of `model`, and a transformer that is not the demo's needs no `model`. Weights are a file
  /// or a folder, under the names of diffusers, upstream, ComfyUI or llama.cpp.
  std::string diffusion_model;  ///< of two experts, the low-noise one
  std::string config;           ///< the transformer's, in the diffusers or the upstream form, or one for each part
  std::string vae;
  std::string t5xxl;
  std::string tokenizer;  ///< a folder, a tokenizer.json or a SentencePiece model
  std::string high_noise_diffusion_model;
  std::string clip_vision;
  std::string audio_vae;  ///< with the vocoder
  std::string llm;        ///< a text encoder that is a language model, such as Gemma
  std::string embeddings_connectors;
  std::string special_tokens;  ///< special_tokens.npz, for quality and duration

  /// Where a prompt's <lora:name:0.8> is looked for. Without it, a prompt with such a tag is refused.
  std::string lora_model_dir;
  /// As in AdapterOptions, for the LoRAs that a request names.
  bool allow_unmatched = false;
};

struct Frame {
  int64_t index;
  int64_t width;
  int64_t height;
  std::span<const float> rgb;  ///< [height, width, 3] in 0..1, valid during the call
};

/// All of a video's audio, which starts with its first frame.
struct Sound {
  int64_t channels;
  int64_t rate;                    ///< in samples a second
  std::span<const float> samples;  ///< [channels, length] in -1..1, valid during the call
};

struct Progress {
  /// "download", "text", "load", "denoise" or "decode". A chunk-by-chunk run decodes within "denoise".
  std::string stage;
  double done;    ///< from 0 to `total`
  int64_t total;  ///< bytes, steps or frames, and 1 in "text" and "load"
};

struct Report;

/// All are optional, and are called on the caller's thread.
struct Observer {
  std::function<void(const Frame&)> on_frame;
  std::function<void(const Progress&)> on_progress;
  std::function<void(const std::string&)> on_note;
  /// A stop request, from any thread, ends the call with Cancelled.
  std::stop_token stop;
  /// Comes before the first frame, if the model makes audio.
  std::function<void(const Sound&)> on_sound;
  /// A rough image of the video so far, at most 384 pixels a side. It comes after a chunk, or else after some of the
  /// steps if there is memory to spare, and never changes the result.
  std::function<void(const Frame&)> on_preview;
  /// Gets Report::summary once the job has been checked, before any long work.
  std::function<void(const std::string&)> on_summary;
  /// Comes just before that, with all of the report that is known by then, such as the video's size.
  std::function<void(const Report&)> on_plan;
  /// Gets the prompt that the rewriter has written. Without this, that comes as a note.
  std::function<void(const std::string&)> on_prompt;
  /// Gets the notes in place of `on_note`, with the settings that they mention.
  std::function<void(const Message&)> on_message;
};

/// What a job needs, worked out from the checkpoint's headers.
struct Plan {
  struct Network {
    std::string name;
    int64_t tensors_used = 0;
    int64_t tensors_spare = 0;  ///< known, and not needed for this job, such as the VAE's encoder
    int64_t weight_bytes = 0;   ///< all of them, in the type that they are held in
    int64_t peak_bytes = 0;     ///< while it runs, with its weights
    double flops = 0;
    int64_t streamed_bytes = 0;  ///< of the weights: those that are loaded from the file each time that they run
    int64_t tiles = 1;           ///< that a frame is decoded in
    double traffic_bytes = 0;    ///< sent to other ranks
  };

  std::vector<Network> networks;
  int64_t peak_bytes = 0;  ///< of the whole process, with one network loaded at a time, or two in a chunk-by-chunk run
  int64_t available_bytes = 0;
  /// In a plan for several ranks, the above is rank 0's, and these are the others'.
  std::vector<Plan> other_ranks;
};

struct Report {
  struct Seconds {
    double load = 0;
    double text = 0;
    double denoise = 0;
    double decode = 0;
  };
  struct Operation {
    std::string name;
    int64_t calls = 0;
    double seconds = 0;
    double flops = 0;
  };
  /// What FlowCache saved. Steps are counted for each chunk, and tokens for each layer and head.
  struct Cache {
    int64_t steps = 0;
    int64_t reused_steps = 0;
    int64_t compressions = 0;
    int64_t dropped_tokens = 0;
    double compression_seconds = 0;
  };

  Request settings;  ///< with the defaults and adjustments filled in
  std::string backend;
  std::string device;
  std::string type;
  Plan plan;
  Seconds seconds;
  std::vector<Operation> operations;
  int64_t peak_bytes = 0;  ///< the most that the process has held
  int64_t frames = 0;      ///< in the video, which whole chunks may make more than `settings` asks for
  Cache cache;
  /// One line that says what the model was taken for, and the main settings.
  std::string summary;
  /// Of the video. A VAE that doubles the size makes them twice those in `settings`.
  int64_t width = 0;
  int64_t height = 0;

  /// What the rewriter needs, if the request has one. It has left before the model runs.
  std::optional<Plan> rewriter_plan;
};

struct Launch;

/// A model, ready to make videos, one at a time. All input is checked before any long work, and a mistake in it throws
/// InputError. An output appears whole or not at all, and only a finished run replaces a file. If decoding or encoding
/// fails, the latents are saved and the error says where. A chunk-by-chunk run hands on its frames as each chunk is
/// finished, and if it is stopped, those chunks go to NAME.partial.EXT. The model's files are held open. If one is
/// written to, the job fails with a RunError that names it, and so do later jobs of this pipeline.
class Pipeline {
 public:
  /// The model and its parts may be names on Hugging Face, such as "owner/name". All that the model might need is then
  /// downloaded here, which an observer can follow and stop.
  explicit Pipeline(const Options& options = {});
  Pipeline(const Options& options, const Observer& observer);
  /// For the command line, which runs on several ranks. `Launch` is not public.
  Pipeline(const Options& options, const Launch& launch);
  Pipeline(Pipeline&&) noexcept;
  Pipeline& operator=(Pipeline&&) noexcept;
  ~Pipeline();

  /// Checks the model and the request, and computes nothing. A job that doesn't fit in memory is no error here.
  Report plan(const Request& request, const Observer& observer = {});
  /// Throws the InputError that `generate` would, for memory and the output too, and computes nothing.
  void check(const Request& request, const Observer& observer = {});
  Report generate(const Request& request, const Observer& observer = {});
  /// Makes the video from a safetensors file of `latents`. Of the request, only `output`, `overwrite`, `no_record` and
  /// `fps` count.
  Report decode(const std::string& latents, const Request& request, const Observer& observer = {});

  /// Reads and checks a LoRA's file or a PEFT folder, and keeps a copy of its factors. A file that would take
  /// over a sixteenth of the memory is read as it is needed, like the model's. It changes nothing until it is bound.
  Adapter add_adapter(const std::string& path, const AdapterOptions& options = {}, const Observer& observer = {});
  /// Unbinds it and frees its memory.
  void remove_adapter(const Adapter& adapter);
  /// Makes these, in this order, the only LoRAs in use: so one call binds, stacks, changes strengths or swaps, and
  /// `bind({})` restores the model's exact bits. If it fails, the pipeline is as it was. Called from an observer, it
  /// takes effect at the next step. Of two LoRAs that are named for a model's two experts, each goes to its own.
  void bind(std::vector<Binding> bindings);
  std::vector<Binding> bindings() const;
  /// The names of the checkpoint's tensors that a LoRA can change.
  std::vector<std::string> bindable_weights();

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

/// For a program that makes one video. These three download only the parts that the job runs, and check the job before
/// a large download. The second downloads no weights at all.
Report generate_once(const Options& options, const Request& request, const Observer& observer = {});
Report plan_once(const Options& options, const Request& request, const Observer& observer = {});
Report decode_once(const Options& options, const std::string& latents, const Request& request,
                   const Observer& observer = {});

}  // namespace mutoscope
