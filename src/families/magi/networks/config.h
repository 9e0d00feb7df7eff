#pragma once

#include "core/tensor.h"
#include "formats/checkpoint.h"
#include "formats/json.h"

namespace mutoscope::magi {

// The published 4.5B and 24B weights come without a config, so this supplies upstream's. Any other size gives null.
Json published_config(const Checkpoint& checkpoint, bool distilled);

struct TransformerConfig {
  // `whole` is the whole upstream config, which also has the sampler's settings.
  static TransformerConfig read(const Json& whole);

  int64_t width() const { return heads * head_dim; }
  int64_t group() const { return heads / kv_heads; }

  int64_t layers;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t hidden;
  int64_t patch;
  int64_t channels;        // The latents have this many channels.
  int64_t channel_copies;  // The 24B model takes each channel twice.
  int64_t condition_width;
  int64_t text_width;
  int64_t context_width;  // The text has this width after its projection.
  int64_t text_length;
  float input_scale;
  float eps;
  bool gains_less_one;
  bool swiglu;
  DType time_type;  // Training rounded the timestep's sinusoid to this type.
};

struct VaeConfig {
  static VaeConfig read(const Json& config);

  Shape patch;  // [frames, rows, columns]
  Shape grid;   // The learned position embeddings cover this grid.
  int64_t channels;
  int64_t width;
  int64_t heads;
  int64_t hidden;
  int64_t layers;
  int64_t pixel_channels;  // A pixel has this many channels before the last convolution.
  bool has_variance;
  bool qkv_bias;
  bool norm_in_attention;
  bool final_projection;
};

}  // namespace mutoscope::magi
