#pragma once

#include "core/tensor.h"
#include "formats/checkpoint.h"
#include "formats/json.h"

namespace mutoscope::magi {

// The upstream config for the published 4.5B or 24B weights, whose folders have none. Absent for any other size.
Json published_config(const Checkpoint& checkpoint, bool distilled);

struct TransformerConfig {
  // From the whole upstream config, which also has the sampler's settings.
  static TransformerConfig read(const Json& whole);

  int64_t width() const { return heads * head_dim; }
  int64_t group() const { return heads / kv_heads; }

  int64_t layers;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_dim;
  int64_t hidden;
  int64_t patch;
  int64_t channels;        // of the latents
  int64_t channel_copies;  // the 24B takes each twice
  int64_t condition_width;
  int64_t text_width;
  int64_t context_width;  // of the text once it is projected
  int64_t text_length;
  float input_scale;
  float eps;
  bool gains_less_one;
  bool swiglu;
  DType time_type;  // to which the timestep's sinusoid was rounded in training
};

struct VaeConfig {
  static VaeConfig read(const Json& config);

  Shape patch;  // frames, rows, columns
  Shape grid;   // of the learned positions
  int64_t channels;
  int64_t width;
  int64_t heads;
  int64_t hidden;
  int64_t layers;
  int64_t pixel_channels;  // before the last convolution
  bool has_variance;
  bool qkv_bias;
  bool norm_in_attention;
  bool final_projection;
};

}  // namespace mutoscope::magi
