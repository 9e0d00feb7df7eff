#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mutoscope {

/// One video to make. Whatever is left unset takes the model's own default. Later versions add fields, so set them by
/// name. Each field is a flag of `mutoscope generate`, and messages call it by that flag.
struct Request {
  std::string prompt;  ///< UTF-8
  std::string negative_prompt;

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
  /// With two experts, the low-noise one's. At 1 or less there is no guidance.
  std::optional<double> cfg_scale;
  std::optional<double> high_noise_cfg_scale;
  std::optional<double> flow_shift;
  std::optional<std::string> sampling_method;  ///< "unipc" or "euler"
  /// Falling noise levels, used as they are in place of `steps` and `flow_shift`.
  std::vector<double> sigmas;
  uint64_t seed = 42;

  /// LTX's further guidance. The last four apply to video and audio alike.
  std::optional<double> audio_cfg_scale;
  std::optional<double> stg_scale;         ///< 0 for none
  std::vector<int64_t> stg_blocks;         ///< counted from 0
  std::optional<double> modality_scale;    ///< 1 for none
  std::optional<double> guidance_rescale;  ///< from 0 to 1
  /// LTX's latent upsampler, as a file or a folder. With it a first stage runs at half of `width` and `height`, and a
  /// second, unguided one refines that.
  std::string upsampler;
  std::vector<double> stage_two_sigmas;

  /// A safetensors file whose `noise`, `prompt_embeds` and `negative_prompt_embeds` replace what would be computed.
  /// LTX also takes `audio_noise`, `prompt_attention_mask` and `negative_prompt_attention_mask`.
  std::string inputs;
  /// False stops at the latents.
  bool decode = true;
  /// A .mp4, .webm, .gif, .png or .safetensors file. If empty, frames go only to the observer.
  std::string output;
};

}  // namespace mutoscope
