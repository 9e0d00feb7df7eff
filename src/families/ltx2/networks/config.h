#pragma once

#include <array>
#include <vector>

#include "core/tensor.h"
#include "formats/json.h"

// Each is read from diffusers' config.json, with diffusers' defaults for what it leaves out. What only LTX-2.0 has is
// refused.
namespace mutoscope::ltx2 {

enum Modality : uint8_t { kVideo, kAudio };
constexpr std::array kModalities{kVideo, kAudio};

template <typename Value>
using PerModality = std::array<Value, 2>;

struct Heads {
  int64_t width() const { return count * dim; }

  int64_t count;
  int64_t dim;
  bool gated;
};

struct TransformerConfig {
  struct Stream {
    int64_t channels;
    Heads heads;
    bool feed_forward_bias;
    float seconds;  // at which a position reaches the end of its range
  };

  static TransformerConfig read(const Json& config);

  PerModality<Stream> streams;
  int64_t layers;
  float eps;
  double theta;
  Shape strides;                // of a video token: frames, rows, columns
  std::array<float, 2> pixels;  // at which rows and columns reach the end of their range
  int64_t causal_offset;
  int64_t mel_stride;  // mel frames to an audio token
  int64_t hop;         // samples to a mel frame
  int64_t sample_rate;
  float gate_time_scale;  // of the timestep that the cross-modal gates see
  bool prompt_follows_time;
};

struct ConnectorsConfig {
  struct Stack {
    Heads heads;
    int64_t layers;
    int64_t registers;
  };

  static ConnectorsConfig read(const Json& config);

  int64_t text_width;
  int64_t text_states;
  bool projection_bias;
  PerModality<Stack> stacks;
  float longest_text;
  double theta;
};

struct VaeConfig {
  struct Level {
    int64_t time_factor;  // of the upsampler that leads into it
    int64_t space_factor;
    bool residual;  // around that upsampler
    int64_t width;
    int64_t resnets;

    bool upsamples() const { return time_factor * space_factor > 1; }
  };

  static VaeConfig read(const Json& config);

  int64_t space_stride() const;
  int64_t time_stride() const;

  int64_t channels;
  int64_t patch;
  std::vector<Level> levels;  // the middle block comes first
  bool causal;
  bool reflects;
  float scaling;
};

struct VaeEncoderConfig {
  struct Level {
    int64_t width;
    int64_t resnets;
    int64_t time_factor;  // of the downsampler after them
    int64_t space_factor;

    int64_t block_size() const { return time_factor * space_factor * space_factor; }
  };

  static VaeEncoderConfig read(const Json& config);

  int64_t space_stride() const;

  int64_t channels;
  int64_t patch;
  std::vector<Level> levels;  // the middle block comes last
  bool reflects;
};

struct AudioVaeConfig {
  static AudioVaeConfig read(const Json& config);

  static constexpr int64_t kStride = 4;  // in time and in frequency

  int64_t channels;
  int64_t mel_bins;
  int64_t output_channels;
  Shape widths;  // of the levels, by their numbers, which fall as decoding goes on
  int64_t resnets_per_level;
};

struct VocoderConfig {
  // BigVGAN.
  struct Generator {
    struct Resnet {
      int64_t kernel;
      Shape dilations;
    };

    int64_t in;
    int64_t width;  // which each upsampler halves
    int64_t out;
    Shape factors;  // of the upsamplers
    Shape kernels;
    std::vector<Resnet> resnets;  // side by side after each
    int64_t antialias_factor;
    int64_t antialias_kernel;
    bool final_bias;
  };

  static VocoderConfig read(const Json& config);

  Generator base;
  Generator extension;
  int64_t window;
  int64_t hop;
  int64_t mel_bins;
  int64_t rate_factor;  // from the base's rate to the output's
  int64_t sample_rate;  // of the output
};

}  // namespace mutoscope::ltx2
