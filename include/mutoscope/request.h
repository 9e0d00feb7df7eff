#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "mutoscope/adapter.h"

namespace mutoscope {

/// In a chunk-by-chunk run, the prompt from the first chunk that starts at or after this frame of the video.
struct PromptChange {
  int64_t frame = 0;
  std::string prompt;
};

/// One video to make. Whatever is left unset takes the model's own default. Later versions add fields, so set them by
/// name. Each field is a flag of `mutoscope generate`, and messages call it by that flag. A model refuses a setting
/// that it doesn't take; its page in the manual lists those that it does.
struct Request {
  /// UTF-8. A tag such as <lora:ink:0.8> is taken out, and adds that file of Options::lora_model_dir to `loras`.
  std::string prompt;
  /// Unset takes the model's own, and "" is none.
  std::optional<std::string> negative_prompt;

  /// A size that the model can't make goes to the nearest that it can, with a note.
  std::optional<int64_t> width;
  std::optional<int64_t> height;
  std::optional<int64_t> frames;
  std::optional<double> fps;

  /// With two experts this counts both, or the low-noise steps alone once `high_noise_steps` is set.
  std::optional<int64_t> steps;
  std::optional<int64_t> high_noise_steps;
  /// The high-noise expert runs while the noise level is at least this, from 0 to 1.
  std::optional<double> moe_boundary;
  /// With two experts it sets both, unless `high_noise_cfg_scale` is set. At 1 or less there is no guidance, and the
  /// other kinds are then off unless they are set.
  std::optional<double> cfg_scale;
  std::optional<double> high_noise_cfg_scale;
  std::optional<double> flow_shift;
  /// "unipc", "euler", "euler_a", "lcm", "res_multistep" or "dpm++2m"
  std::optional<std::string> sampling_method;
  /// How the noise levels are spaced: "simple", "normal", "sgm_uniform", "beta" or "linear_quadratic".
  std::optional<std::string> scheduler;
  std::optional<double> eta;  ///< how much fresh noise "euler_a" adds; 1 by default
  /// Falling noise levels, used as they are in place of `steps`, `scheduler` and `flow_shift`.
  std::vector<double> sigmas;
  uint64_t seed = 42;

  /// Further guidance, for a model that makes audio. The last four apply to video and audio alike.
  std::optional<double> audio_cfg_scale;
  std::optional<double> stg_scale;         ///< 0 for none
  std::vector<int64_t> stg_blocks;         ///< counted from 0
  std::optional<double> modality_scale;    ///< 1 for none
  std::optional<double> guidance_rescale;  ///< from 0 to 1
  /// A latent upsampler, as a file or a folder. With it a first stage runs at half of `width` and `height`, and a
  /// second, unguided one refines that.
  std::string upsampler;
  std::vector<double> stage_two_sigmas;

  /// Drives a model that was trained for it (Self-Forcing, LongLive) chunk by chunk. Some models always run so.
  bool causal = false;
  /// These three count latent frames. A causal model's chunk sees a window of them, its own included, of which the sink
  /// stays at the video's start.
  std::optional<int64_t> chunk_frames;
  std::optional<int64_t> kv_window;
  std::optional<int64_t> kv_sink;
  std::optional<std::string> kv_positions;  ///< "absolute", or "window" to number frames within the window
  std::vector<PromptChange> prompt_changes;
  /// Images to start from and, where the model can, to end on.
  std::string init_image;
  std::string end_image;
  /// How an image or clip of another shape than the video's is fitted: "crop" (the default), "pad" or "stretch".
  std::optional<std::string> fit;
  /// How hard the images are compressed first, as H.264's constant rate factor. 0 leaves them as they are.
  std::optional<int64_t> image_crf;
  /// A video to continue.
  std::string prefix_video;

  /// "flowcache" lets a step reuse the last output while the input has changed by less than the threshold. The default
  /// is "none".
  std::optional<std::string> cache_mode;
  std::optional<double> cache_threshold;
  std::optional<int64_t> cache_warmup;  ///< steps that are always computed
  /// With FlowCache, the chunks of keys and values to stay inside, by compressing the finished ones.
  std::optional<int64_t> kv_budget;
  std::optional<std::string> kv_queries;  ///< that score them: "frame", "all", or a count

  /// A safetensors file whose `noise`, `prompt_embeds` and `negative_prompt_embeds` replace what would be computed.
  /// Some models take more; their pages say which.
  std::string inputs;
  /// LoRAs for this video alone, after those that are bound.
  std::vector<Lora> loras;

  /// A Qwen3 or Qwen3-MoE folder, or its name on Hugging Face, that expands the prompt first. It draws with `seed`, and
  /// the last three fields default to its own settings.
  std::string rewriter;
  bool no_rewrite = false;            ///< keeps the prompt as it is, even with a rewriter
  std::optional<int64_t> max_tokens;  ///< 512 by default
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;

  /// False stops at the latents.
  bool decode = true;
  /// A .mp4, .webm, .gif, .png or .safetensors file. If empty, frames go only to the observer.
  std::string output;
  /// False never replaces a file. If clip.mp4 is taken, it writes clip-2.mp4, and the report has that name.
  bool overwrite = true;
  /// Leaves out the record of how the video was made, which has its prompt.
  bool no_record = false;
};

}  // namespace mutoscope
