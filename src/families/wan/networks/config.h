#pragma once

#include <vector>

#include "core/tensor.h"
#include "formats/json.h"

namespace mutoscope::wan {

// These are read from diffusers' config.json, with diffusers' defaults for what it leaves out.

struct TransformerConfig {
  // An image-to-video model's input has the latents, a mask of the frames that are given, and those frames encoded.
  static constexpr int64_t kMaskChannels = 4;

  static TransformerConfig read(const Json& config);

  int64_t width() const { return heads * head_dim; }

  Shape patch;       // frames, rows, columns
  int64_t channels;  // of the latents
  int64_t input_channels;
  int64_t heads;
  int64_t head_dim;
  int64_t hidden;
  int64_t layers;
  int64_t text_width;
  int64_t text_length;       // prompts are padded to it with zero rows, to which the transformer attends too
  int64_t time_frequencies;  // counting cos and sin
  int64_t most_positions;    // along any axis
  float eps;
  bool cross_attention_norm;
  int64_t image_width;      // of CLIP's features, or 0 if it takes none
  int64_t image_positions;  // FLF2V's, for the tokens of both images, or else 0
};

struct VaeConfig {
  static VaeConfig read(const Json& config);

  // Pixels to a latent, and frames to each latent frame but the first.
  int64_t space_stride() const { return patch << (widths.size() - 2); }
  int64_t time_stride() const;
  // Pixels that the decoder makes of a latent.
  int64_t output_stride() const { return space_stride() * upscale; }

  int64_t channels;
  std::vector<int64_t> widths;     // of the decoder: its start, then each level's output
  std::vector<bool> doubles_time;  // for each level but the last
  int64_t resnets_per_level;
  bool residual;  // Wan 2.2's, with a shortcut around each level
  int64_t patch;
  int64_t upscale = 1;      // some fine-tuned decoders make a larger image than their encoder takes
  std::vector<float> mean;  // of each latent channel
  std::vector<float> deviation;
};

struct VaeEncoderConfig {
  static VaeEncoderConfig read(const Json& config);

  VaeConfig vae;
  std::vector<int64_t> widths;    // its start, then each level's output
  std::vector<bool> halves_time;  // for each level but the last
  int64_t resnets_per_level;
};

}  // namespace mutoscope::wan
