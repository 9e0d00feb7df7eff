#pragma once

#include <vector>

#include "core/tensor.h"
#include "formats/json.h"

namespace mutoscope::wan {

// These configs are read from diffusers' config.json, with diffusers' defaults for missing keys.

struct TransformerConfig {
  // An image-to-video model's input has the latents, a mask of the frames that are given, and those frames encoded.
  static constexpr int64_t kMaskChannels = 4;

  static TransformerConfig read(const Json& config);

  int64_t width() const { return heads * head_dim; }
  bool is_vace() const { return !vace_layers.empty(); }

  Shape patch;       // [frames, rows, columns]
  int64_t channels;  // The latents have this many channels.
  int64_t input_channels;
  int64_t heads;
  int64_t head_dim;
  int64_t hidden;
  int64_t layers;
  int64_t text_width;
  int64_t text_length;       // Prompts are padded to this length with zero rows, which the transformer also attends to.
  int64_t time_frequencies;  // The count includes both cosines and sines.
  int64_t most_positions;    // The limit applies to each axis.
  float eps;
  bool cross_attention_norm;
  int64_t image_width;               // CLIP's features have this width. It is 0 if the model takes none.
  int64_t image_positions;           // FLF2V has a position for each token of both images. Other models have 0.
  std::vector<int64_t> vace_layers;  // Each VACE block adds its hint after one of these blocks. They rise from 0.
  int64_t control_channels = 0;      // VACE's control has this many channels.
};

struct VaeConfig {
  static VaeConfig read(const Json& config);

  // A latent spans `space_stride` pixels a side, and each latent frame except the first spans `time_stride` frames.
  int64_t space_stride() const { return patch << (widths.size() - 2); }
  int64_t time_stride() const;
  // The decoder turns each latent into this many pixels a side.
  int64_t output_stride() const { return space_stride() * upscale; }

  int64_t channels;
  std::vector<int64_t> widths;     // The decoder's first width is followed by each level's output width.
  std::vector<bool> doubles_time;  // Each level except the last has an entry.
  int64_t resnets_per_level;
  bool residual;  // Wan 2.2's VAE has a shortcut around each level.
  int64_t patch;
  int64_t upscale = 1;      // Some fine-tuned decoders make a larger image than their encoder takes.
  std::vector<float> mean;  // Each latent channel has a mean and a deviation.
  std::vector<float> deviation;
};

struct VaeEncoderConfig {
  static VaeEncoderConfig read(const Json& config);

  VaeConfig vae;
  std::vector<int64_t> widths;    // The encoder's first width is followed by each level's output width.
  std::vector<bool> halves_time;  // Each level except the last has an entry.
  int64_t resnets_per_level;
};

}  // namespace mutoscope::wan
