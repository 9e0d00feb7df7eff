#pragma once

#include <array>
#include <vector>

#include "core/tensor.h"
#include "formats/json.h"
#include "layers/bigvgan.h"

// These configs are read from diffusers' config.json, with diffusers' defaults for missing keys. Features that only
// LTX-2.0 has are refused.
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
    float seconds;  // A position in time reaches the end of its range after this many seconds.
  };

  static TransformerConfig read(const Json& config);

  bool is_2_5() const { return has_keyframe_embedding || !streams[kVideo].feed_forward_bias; }

  PerModality<Stream> streams;
  int64_t layers;
  float eps;
  double theta;
  Shape strides;                // A video token spans this many [frames, rows, columns].
  std::array<float, 2> pixels;  // Row and column positions reach the end of their range at these pixels.
  int64_t causal_offset;
  int64_t mel_stride;  // An audio token spans this many mel frames.
  int64_t hop;         // A mel frame spans this many samples.
  int64_t sample_rate;
  float gate_time_scale;  // The cross-modal gates see the timestep multiplied by this scale.
  bool prompt_follows_time;
  bool has_keyframe_embedding;
};

struct ConnectorsConfig {
  struct Stack {
    Heads heads;
    int64_t layers;
    int64_t registers;
    bool feed_forward_bias;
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
    int64_t time_factor;  // The factors are those of the upsampler that leads into this level.
    int64_t space_factor;
    bool residual;  // If true, that upsampler has a shortcut around it.
    int64_t width;
    int64_t resnets;

    bool upsamples() const { return time_factor * space_factor > 1; }
  };

  static VaeConfig read(const Json& config);

  int64_t space_stride() const;
  int64_t time_stride() const;

  int64_t channels;
  int64_t patch;
  std::vector<Level> levels;  // The middle block comes first.
  bool causal;
  bool reflects;
  float scaling;
};

struct VaeEncoderConfig {
  struct Level {
    int64_t width;
    int64_t resnets;
    int64_t time_factor;  // The factors are those of the downsampler after the resnets.
    int64_t space_factor;

    int64_t block_size() const { return time_factor * space_factor * space_factor; }
  };

  static VaeEncoderConfig read(const Json& config);

  int64_t space_stride() const;
  int64_t time_stride() const;

  int64_t channels;
  int64_t patch;
  std::vector<Level> levels;  // The middle block comes last.
  bool reflects;
};

struct AudioVaeConfig {
  static AudioVaeConfig read(const Json& config);

  static constexpr int64_t kStride = 4;  // The stride is the same in time and in frequency.

  int64_t channels;
  int64_t mel_bins;
  int64_t output_channels;
  int64_t base_width;
  Shape widths;  // `widths` is indexed by level number, and decoding runs from the highest level to 0.
  int64_t resnets_per_level;
};

struct AudioEncoderConfig {
  static AudioEncoderConfig read(const Json& config);

  // The spectrogram has these settings, of which the files state only the first two.
  static constexpr int64_t kSampleRate = 16000;
  static constexpr int64_t kHop = 160;
  static constexpr int64_t kWindow = 1024;
  static constexpr int64_t kSamplesPerToken = kHop * AudioVaeConfig::kStride;

  AudioVaeConfig vae;
};

struct VocoderConfig {
  static VocoderConfig read(const Json& config);

  BigVganConfig base;
  BigVganConfig extension;
  int64_t window;
  int64_t hop;
  int64_t mel_bins;
  int64_t rate_factor;  // The output's sample rate is this multiple of the base generator's.
  int64_t sample_rate;  // This is the output's sample rate.
};

}  // namespace mutoscope::ltx2
