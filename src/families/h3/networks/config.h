#pragma once

#include <vector>

#include "formats/json.h"
#include "layers/bigvgan.h"

namespace mutoscope::h3 {

// The packed sequence's positions depend on these sizes, so every model of the family has them.
constexpr int64_t kFps = 24;
constexpr int64_t kAudioLatentsPerSecond = 40;
constexpr int64_t kSpaceStride = 16;
constexpr int64_t kTimeStride = 4;
constexpr int64_t kPatchSide = 2;
// The VAE turns each chunk of frames into this many latent frames, and a clip ends with a part of a further chunk.
constexpr int64_t kChunkFrames = 17;
constexpr int64_t kChunkLatents = 5;
constexpr int64_t kTailFrames = 5;
constexpr int64_t kTailLatents = 2;

struct TransformerConfig {
  static TransformerConfig read(const Json& config);

  int64_t patch_channels() const { return video_channels * kPatchSide * kPatchSide; }

  int64_t layers;
  int64_t refiner_layers;
  int64_t width;
  int64_t heads;
  int64_t head_dim;
  int64_t hidden;
  int64_t video_channels;
  int64_t audio_channels;
  int64_t text_width;
  // A pruned model has no time embedder, and ignores these three.
  int64_t time_frequencies;
  int64_t time_hidden;
  int64_t time_width;
  int64_t rope_frequencies;  // Each of the three axes has this many.
  double rope_theta;
  float eps;
  float qk_eps;
  float final_eps;
};

// Each latent channel has a mean and a standard deviation. Both lists are empty if the checkpoint holds them instead.
struct LatentStatistics {
  int64_t channels;
  std::vector<float> mean;
  std::vector<float> deviation;
};

struct VaeConfig {
  static VaeConfig read(const Json& config);

  // This is the decoder's width.
  int64_t width() const { return heads * head_dim; }

  LatentStatistics latents;

  // The encoder has a width and two strides for each level.
  Shape widths;
  Shape space_strides;
  Shape time_strides;
  int64_t resnets;
  int64_t groups;
  float encoder_eps;

  // The rest is the decoder's.
  int64_t layers;
  int64_t heads;
  int64_t head_dim;
  int64_t hidden_factor;
  int64_t registers;
  int64_t rope_frequencies;
  double rope_theta;
  float eps;
};

struct AudioVaeConfig {
  static AudioVaeConfig read(const Json& config);

  // One latent stands for this many samples.
  int64_t hop() const { return element_count(encoder_strides); }

  LatentStatistics latents;
  int64_t sample_rate;
  int64_t encoder_width;  // Each stride doubles it.
  Shape encoder_strides;
  int64_t heads;
  BigVganConfig decoder;  // Its input is as wide as the encoder's output.
};

}  // namespace mutoscope::h3
