#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>
#include "mutoscope/adapter.h"

namespace mutoscope {

/// `prompt` applies from the first chunk or window whose new frames start at or after `frame` of the video.
struct PromptChange {
  int64_t frame = 0;
  std::string prompt;
};

/// The video shows the image or clip at `path` from `frame` on. A strength below 1 lets the model depart from it.
struct Keyframe {
  int64_t frame = 0;
  std::string path;
  double strength = 1;
};

/// A Request describes one video. A field that is left unset takes the model's own default. Later versions add fields,
/// so set them by name. Each field is a flag of `mutoscope generate`, and messages call it by that flag. A model
/// refuses a setting that it doesn't take; the model's page in the manual lists the settings that it does take.
struct Request {
  /// The prompt is UTF-8. A tag such as <lora:ink:0.8> is removed from it, and the file that the tag names in
  /// Options::lora_model_dir is added to `loras`.
  std::string prompt;
  /// If this is unset, the model's own negative prompt is used. "" means none.
  std::optional<std::string> negative_prompt;

  /// A size that the model can't make is rounded to the nearest that it can, with a note.
  std::optional<int64_t> width;
  std::optional<int64_t> height;
  std::optional<int64_t> frames;
  std::optional<double> fps;

  /// With two experts, `steps` counts the steps of both, or only the low-noise steps if `high_noise_steps` is set.
  std::optional<int64_t> steps;
  std::optional<int64_t> high_noise_steps;
  /// The high-noise expert runs while the noise level is at least this, from 0 to 1.
  std::optional<double> moe_boundary;
  /// With two experts, `cfg_scale` applies to both, unless `high_noise_cfg_scale` is set. At 1 or less there is no
  /// classifier-free guidance, and the other kinds of guidance are then off unless they are set.
  std::optional<double> cfg_scale;
  std::optional<double> high_noise_cfg_scale;
  std::optional<double> flow_shift;
  /// The sampler is "unipc", "euler", "euler_a", "lcm", "res_multistep" or "dpm++2m".
  std::optional<std::string> sampling_method;
  /// The scheduler spaces the noise levels. It is "simple", "normal", "sgm_uniform", "beta" or "linear_quadratic".
  std::optional<std::string> scheduler;
  std::optional<double> eta;  ///< `eta` scales the fresh noise that "euler_a" adds. The default is 1.
  /// The sigmas are falling noise levels. They are used unchanged, in place of `steps`, `scheduler` and `flow_shift`.
  std::vector<double> sigmas;
  uint64_t seed = 42;

  /// These five fields add guidance for a model that makes audio. The last four apply to video and audio alike.
  std::optional<double> audio_cfg_scale;
  std::optional<double> stg_scale;         ///< 0 turns spatio-temporal guidance (STG) off.
  std::vector<int64_t> stg_blocks;         ///< STG perturbs these blocks, which are counted from 0.
  std::optional<double> modality_scale;    ///< This guidance ties audio and video together, and 1 turns it off.
  std::optional<double> guidance_rescale;  ///< Rescaling, from 0 to 1, undoes the excess contrast of guidance.
  /// `upsampler` is the file or folder of a latent upsampler. If it is set, a first stage runs at half of `width` and
  /// `height`, and a second, unguided stage refines the result.
  std::string upsampler;
  std::vector<double> stage_two_sigmas;

  /// If true, a model that was trained for it (Self-Forcing, LongLive) runs chunk by chunk. Some models always do.
  bool causal = false;
  /// These three fields count latent frames. A causal model's chunk attends to a window of `kv_window` frames, its own
  /// included. Of those, `kv_sink` frames stay at the video's start.
  std::optional<int64_t> chunk_frames;
  std::optional<int64_t> kv_window;
  std::optional<int64_t> kv_sink;
  /// Positions are "absolute", or "window" to number the frames within the window.
  std::optional<std::string> kv_positions;
  std::vector<PromptChange> prompt_changes;
  /// The video starts from `init_image` and, if the model supports it, ends on `end_image`.
  std::string init_image;
  std::string end_image;
  /// An image or clip whose shape differs from the video's is fitted by "crop" (the default), "pad" or "stretch".
  std::optional<std::string> fit;
  /// The images are first compressed at this H.264 constant rate factor. 0 leaves them as they are.
  std::optional<int64_t> image_crf;
  /// The model continues from the last frames of this video.
  std::string prefix_video;

  /// The mode "flowcache" lets a step reuse the last output while the input has changed by less than `cache_threshold`.
  /// The default mode is "none".
  std::optional<std::string> cache_mode;
  std::optional<double> cache_threshold;
  std::optional<int64_t> cache_warmup;  ///< This many steps are always computed.
  /// FlowCache compresses the keys and values of finished chunks, so that the KV cache stays within this many chunks.
  std::optional<int64_t> kv_budget;
  std::optional<std::string> kv_queries;  ///< These queries score the keys: "frame", "all", or a count.

  /// `inputs` is a safetensors file whose `noise`, `prompt_embeds` and `negative_prompt_embeds` replace what would be
  /// computed. Some models take more tensors, which their pages in the manual list.
  std::string inputs;
  /// These LoRAs apply to this video alone, after those that are bound.
  std::vector<Lora> loras;

  /// The rewriter expands the prompt first. It is a Qwen3 or Qwen3-MoE folder, or its name on Hugging Face. It samples
  /// with `seed`, and its own settings are the defaults of `temperature`, `top_k` and `top_p`.
  std::string rewriter;
  bool no_rewrite = false;            ///< If true, the prompt stays as it is, even with a rewriter.
  std::optional<int64_t> max_tokens;  ///< The rewriter writes at most this many tokens, 512 by default.
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;

  /// If false, the run stops at the latents.
  bool decode = true;
  /// The output is a .mp4, .webm, .gif, .png or .safetensors file. If it is empty, frames go only to the observer.
  std::string output;
  /// If false, no file is replaced. When clip.mp4 exists, the run writes clip-2.mp4, and the report has that name.
  bool overwrite = true;
  /// If true, the output has no record of how the video was made. That record includes the prompt.
  bool no_record = false;

  /// References show or play what the prompt calls <Picture 1>, <Video 1>, <Audio 1> and so on. A reference video is a
  /// file, or a folder of frames.
  std::vector<std::string> ref_images;
  std::vector<std::string> ref_videos;
  /// The nth file replaces the soundtrack of the nth reference video.
  std::vector<std::string> ref_video_audios;
  std::vector<std::string> ref_audios;
  std::optional<int64_t> ref_image_size;  ///< Each reference image is scaled so that its short side has this length.
  /// This is the audio's own `flow_shift`, in a model whose audio and video are at different noise levels.
  std::optional<double> audio_flow_shift;

  /// Attention is "dense", or "sparse" to compute only the blocks of keys that matter most. Each of the three fields
  /// after this one implies "sparse". The default is "dense", unless the model was trained sparse.
  std::optional<std::string> attention;
  /// Each head takes the least density whose relative error, as measured on a sample, stays within this.
  std::optional<double> attention_error;
  /// This fixes the share of blocks instead, from 0 to 1.
  std::optional<double> attention_density;
  /// Blocks are "regrouped" to hold alike tokens, which is the default with an error, or "consecutive".
  std::optional<std::string> attention_blocks;

  /// The model changes this clip, which is a video or a folder of frames. It sets the default size, length and rate.
  std::string init_video;
  /// This share of the steps runs on `init_video`, from 0 to 1. The default is 0.75.
  std::optional<double> strength;
  /// The mask is a clip, or one image for all frames. What is white in it is made anew, and what is black is kept.
  std::string mask;
  /// A VACE model follows this clip, with `vace_strength`, which is 1 by default.
  std::string control_video;
  std::optional<double> vace_strength;
  std::vector<Keyframe> keyframes;
  /// The nth strength is that of the nth reference video, from 0 to 1. A missing one is 1.
  std::vector<double> ref_video_strengths;
  /// The video gets this file's sound. A model that makes sound follows it.
  std::string audio;
  /// The video goes on from the end of this clip, or of these saved latents, and the output has the two joined.
  /// `frames` then counts the new frames.
  std::string extend;
  /// A video of more than `window_frames` is made in windows, each of which sees the last `window_overlap` frames of
  /// the video so far. The default window is the longest video that the model was trained for.
  std::optional<int64_t> window_frames;
  std::optional<int64_t> window_overlap;

  /// The run saves its state beside the output after this many seconds of work, and when it is stopped. 0 saves after
  /// every step or chunk.
  std::optional<double> save_every;
  /// If true, the job must go on from the state that it saved, and is refused if that is missing, damaged or foreign.
  bool resume = false;
};

}  // namespace mutoscope
