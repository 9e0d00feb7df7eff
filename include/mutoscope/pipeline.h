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

/// Options say which model to run, and where. Later versions add fields, so set them by name.
struct Options {
  std::string model = "demo";    ///< The model is a folder, a single file, "demo" or "demo-causal".
  std::string backend = "auto";  ///< The back end is "cuda", "vulkan", "cpu" or "reference". "auto" prefers a GPU.
  /// The large matmuls run in this type: "f32", "bf16", "int8" or "fp8". "auto" chooses 8 bits only for a transformer
  /// that is stored as integers or, on a GPU, in fp8.
  std::string type = "auto";
  int threads = 0;  ///< 0 means one thread for each core.
  /// The memory budget is in bytes, and applies to the GPU if there is one. The default is the free memory. Blocks
  /// stream from the file to stay inside the budget, and a job that still needs more is refused.
  std::optional<int64_t> max_memory;
  /// If true, weights stay in memory from one video to the next, provided that they fit. Otherwise each network is
  /// unloaded when its work is done.
  bool keep_loaded = true;
  /// "immediately" fuses LoRAs into the weights, which costs nothing per step. "at_runtime" runs them as a side
  /// branch, which makes a swap almost free. "auto" fuses unless the weights are quantised.
  std::string adapter_mode = "auto";

  /// Each field of this group replaces one part of `model`. A transformer other than the demo's needs no `model`.
  /// Weights are a file or a folder, with the tensor names of diffusers, upstream, ComfyUI or llama.cpp.
  std::string diffusion_model;  ///< In a model with two experts, this is the low-noise expert.
  /// The file holds the transformer's config, in the diffusers or the upstream form, or one config for each part.
  std::string config;
  std::string vae;
  std::string t5xxl;
  std::string tokenizer;  ///< The tokenizer is a folder, a tokenizer.json or a SentencePiece model.
  std::string high_noise_diffusion_model;
  std::string clip_vision;
  std::string audio_vae;  ///< The audio VAE includes the vocoder.
  std::string llm;        ///< The LLM is a text encoder that is a language model, such as Gemma.
  std::string embeddings_connectors;
  std::string special_tokens;  ///< This file, special_tokens.npz, has the tokens for quality and duration.

  /// A prompt's <lora:name:0.8> tag is looked up in this folder. If no folder is set, such a prompt is refused.
  std::string lora_model_dir;
  /// This is AdapterOptions::allow_unmatched for the LoRAs that a request names.
  bool allow_unmatched = false;

  std::string llm_vision;  ///< The file replaces the vision tower of `llm`, or supplies it.
  /// A transformer's fused QKV has its rows "stacked" (all of Q, then K, then V) or by "heads". No header tells which,
  /// so "auto" takes them as stacked unless there is clear evidence.
  std::string qkv_order = "auto";

  std::string duration_head;  ///< This part predicts a video's length from its prompt.

  /// This folder is laid out as ComfyUI's `models`. A part or a LoRA that is given by a bare name is looked for there,
  /// and so is a file on Hugging Face, before it is downloaded.
  std::string models_dir;
};

struct Frame {
  int64_t index;
  int64_t width;
  int64_t height;
  std::span<const float> rgb;  ///< The pixels are [height, width, 3] in 0..1, and are valid during the call.
};

/// A Sound holds all of a video's audio, which starts at the video's first frame.
struct Sound {
  int64_t channels;
  int64_t rate;                    ///< The rate is in samples per second.
  std::span<const float> samples;  ///< The samples are [channels, length] in -1..1, and are valid during the call.
};

struct Progress {
  /// The stage is "download", "text", "load", "denoise" or "decode". A chunk-by-chunk run decodes within "denoise".
  std::string stage;
  double done;    ///< `done` runs from 0 to `total`.
  int64_t total;  ///< `total` counts bytes, steps or frames. It is 1 in the stages "text" and "load".
  /// The whole job has about this many seconds to go. It is unset until there is a fair guess.
  std::optional<double> seconds_left;
};

struct Report;

/// All callbacks are optional, and are called on the caller's thread.
struct Observer {
  std::function<void(const Frame&)> on_frame;
  std::function<void(const Progress&)> on_progress;
  std::function<void(const std::string&)> on_note;
  /// A stop request, from any thread, ends the call with Cancelled.
  std::stop_token stop;
  /// `on_sound` is called before the first frame, if the model makes audio.
  std::function<void(const Sound&)> on_sound;
  /// `on_preview` gets a rough image of the video so far, at most 384 pixels a side. A chunk-by-chunk run calls it
  /// after each chunk. Other runs call it after some of the steps, if there is memory to spare. Previews never change
  /// the result.
  std::function<void(const Frame&)> on_preview;
  /// `on_summary` gets Report::summary once the job has been checked, before any long work.
  std::function<void(const std::string&)> on_summary;
  /// `on_plan` is called just before `on_summary`. It gets the report as far as it is known, such as the video's size.
  std::function<void(const Report&)> on_plan;
  /// `on_prompt` gets the prompt that the rewriter has written. If it is unset, that prompt arrives as a note.
  std::function<void(const std::string&)> on_prompt;
  /// If `on_message` is set, it gets the notes in place of `on_note`, along with the settings that they mention.
  std::function<void(const Message&)> on_message;
};

/// A Plan says what a job needs. It is worked out from the checkpoint's headers.
struct Plan {
  struct Network {
    std::string name;
    int64_t tensors_used = 0;
    int64_t tensors_spare = 0;  ///< Spare tensors are known but not needed for this job, such as the VAE's encoder.
    int64_t weight_bytes = 0;   ///< This counts all of the weights, in the type that they are held in.
    int64_t peak_bytes = 0;     ///< This is the peak while the network runs, its weights included.
    double flops = 0;
    int64_t streamed_bytes = 0;  ///< These bytes of weights are loaded each time that they are used.
    int64_t tiles = 1;           ///< A frame is decoded in this many tiles.
    double traffic_bytes = 0;    ///< This much is sent to other ranks.
    /// On a GPU, `peak_bytes` is the GPU's, and this is the host's. It includes `pinned_bytes`.
    int64_t host_bytes = 0;
    int64_t pinned_bytes = 0;  ///< These streamed bytes wait in the host's pinned memory, and not in the file.
  };

  std::vector<Network> networks;
  /// This is the peak of the whole process, with one network loaded at a time, or two in a chunk-by-chunk run.
  int64_t peak_bytes = 0;
  int64_t available_bytes = 0;
  /// In a plan for several ranks, the fields above describe rank 0, and these plans describe the other ranks.
  std::vector<Plan> other_ranks;
  /// On a GPU, `peak_bytes` and `available_bytes` are the GPU's, and these two are the host's. Otherwise they are 0.
  int64_t host_peak_bytes = 0;
  int64_t host_available_bytes = 0;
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
  /// Cache counts the work that FlowCache saved. Steps are counted for each chunk, and tokens for each layer and head.
  struct Cache {
    int64_t steps = 0;
    int64_t reused_steps = 0;
    int64_t compressions = 0;
    int64_t dropped_tokens = 0;
    double compression_seconds = 0;
  };
  /// Attention says what sparse attention reached, over all heads, layers and steps. An error is the relative distance
  /// of a head's result from dense attention's. A model with a coarse branch, such as FastH3, has none measured.
  struct Attention {
    double density = 1;      ///< This is the share of pairs of a query and a key that were computed exactly.
    double error = 0;        ///< This is the root mean square of the heads' errors.
    double worst_error = 0;  ///< This is the largest of them.
  };

  Request settings;  ///< The settings are the request with its defaults and adjustments filled in.
  std::string backend;
  std::string device;
  std::string type;
  Plan plan;
  Seconds seconds;
  std::vector<Operation> operations;
  int64_t peak_bytes = 0;  ///< This is the most memory that the process has held.
  /// The video has this many frames. Rounding up to whole chunks may make that more than `settings` asks for.
  int64_t frames = 0;
  Cache cache;
  /// The summary is one line that says what the model was identified as, and gives the main settings.
  std::string summary;
  /// These are the video's width and height. A VAE that doubles the size makes them twice those in `settings`.
  int64_t width = 0;
  int64_t height = 0;

  /// This plan says what the rewriter needs, if the request has one. The rewriter is unloaded before the model runs.
  std::optional<Plan> rewriter_plan;
  /// This is set once a job with sparse attention has run.
  std::optional<Attention> attention;
  /// On several ranks, this many teams share the guidance passes, and each team splits the tokens this many ways.
  int64_t guidance_ranks = 1;
  int64_t sequence_ranks = 1;

  /// Only a plan has the next three fields. The job would download this many bytes first.
  int64_t download_bytes = 0;
  /// The job would take about this long on this machine. It is unset in a plan for a device that is not here.
  std::optional<Seconds> estimate;
  /// If the job doesn't fit in memory, `generate` would refuse it with this message.
  std::optional<Message> refusal;
};

struct Launch;

/// A Pipeline holds a model and makes videos with it, one at a time.
/// - All input is checked before any long work, and a mistake in it throws InputError.
/// - An output appears whole or not at all, and only a finished run replaces a file.
/// - A run with an output saves its state beside it. The same request then goes on from there, with the same bits.
/// - If decoding or encoding fails, the latents are saved and the error says where.
/// - A chunk-by-chunk run delivers its frames as each chunk is finished. If the run is stopped, the finished chunks go
///   to NAME.partial.EXT.
/// - The model's files are held open. If one is written to, the job fails with a RunError that names the file, and so
///   do later jobs of this pipeline.
class Pipeline {
 public:
  /// The model and its parts may be names on Hugging Face, such as "owner/name". The constructor then downloads all
  /// that the model might need. An observer can follow and stop the download.
  explicit Pipeline(const Options& options = {});
  Pipeline(const Options& options, const Observer& observer);
  /// The command line uses this constructor to run on several ranks. `Launch` is not public.
  Pipeline(const Options& options, const Launch& launch);
  Pipeline(Pipeline&&) noexcept;
  Pipeline& operator=(Pipeline&&) noexcept;
  ~Pipeline();

  /// `plan` checks the model and the request, and computes nothing. A job that doesn't fit in memory is no error here.
  Report plan(const Request& request, const Observer& observer = {});
  /// `check` computes nothing, and throws any InputError that `generate` would, even for memory or the output.
  void check(const Request& request, const Observer& observer = {});
  Report generate(const Request& request, const Observer& observer = {});
  /// `decode` makes the video from `latents`, which is the path of a safetensors file. It uses only the request's
  /// `output`, `overwrite`, `no_record` and `fps`, and what `generate` joins with the latents: `extend`, `init_video`,
  /// `mask`, `audio` and `fit`.
  Report decode(const std::string& latents, const Request& request, const Observer& observer = {});

  /// `add_adapter` reads and checks a LoRA's file or a PEFT folder, and keeps a copy of its factors. A file that would
  /// take over a sixteenth of the memory is instead read on demand, like the model's files. The LoRA changes nothing
  /// until it is bound.
  Adapter add_adapter(const std::string& path, const AdapterOptions& options = {}, const Observer& observer = {});
  /// `remove_adapter` unbinds the LoRA and frees its memory.
  void remove_adapter(const Adapter& adapter);
  /// `bind` makes `bindings`, in their order, the only LoRAs in use. One call therefore binds, stacks, changes
  /// strengths or swaps, and `bind({})` restores the model's exact bits. If the call fails, the pipeline is unchanged.
  /// A call from an observer takes effect at the next step. If two LoRAs are named for a model's two experts, each goes
  /// to its own expert.
  void bind(std::vector<Binding> bindings);
  std::vector<Binding> bindings() const;
  /// The result names the checkpoint's tensors that a LoRA can change.
  std::vector<std::string> bindable_weights();

 private:
  class Implementation;
  std::unique_ptr<Implementation> implementation_;
};

/// These three functions suit a program that makes one video. They download only the parts that the job runs, and check
/// the job before a large download. `plan_once` downloads no weights at all.
Report generate_once(const Options& options, const Request& request, const Observer& observer = {});
Report plan_once(const Options& options, const Request& request, const Observer& observer = {});
Report decode_once(const Options& options, const std::string& latents, const Request& request,
                   const Observer& observer = {});

}  // namespace mutoscope
