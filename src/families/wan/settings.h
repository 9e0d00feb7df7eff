#pragma once

#include <algorithm>

#include "engine/recipe.h"
#include "families/wan/networks/config.h"
#include "sampling/reuse.h"
#include "sampling/schedule.h"

namespace mutoscope::wan {

// Which of the Wan models a folder holds.
class Variant {
 public:
  static constexpr int64_t kWidthOfSmallest = 1536;
  static constexpr int64_t kWidthOf14B = 5120;

  explicit Variant(const ModelFolder& model) : model_(model) {}

  const ModelFolder& model() const { return model_; }
  bool has_two_experts() const { return model_.index()["transformer_2"] && model_.index()["transformer_2"].at(1); }
  std::vector<Expert> experts() const;
  // The name of its subfolder.
  std::string transformer_name(Expert expert) const;
  TransformerConfig transformer(Expert expert) const {
    return TransformerConfig::read(model_.config(transformer_name(expert)));
  }
  VaeConfig vae() const { return VaeConfig::read(model_.config("vae")); }
  bool is_ti2v() const { return model_.index()["expand_timesteps"].boolean_or(false); }
  // TI2V-5B, or Fun Inpaint 5B, which is I2V too.
  bool is_5b() const;
  // Whether its tensors could be those of one expert of A14B.
  bool has_the_shape_of_an_expert() const;
  // Whether it needs an image, as FLF2V does too. TI2V can do without.
  bool is_i2v() const {
    const TransformerConfig config = transformer(Expert::high_noise);
    return config.input_channels > config.channels;
  }
  bool is_flf2v() const { return transformer(Expert::high_noise).image_positions > 0; }
  // The sizes and settings that a demo was trained for.
  Json own_defaults() const { return model_.index()[model_.has_foreign_config() ? "" : "_defaults"]; }
  double default_fps() const { return is_5b() ? 24 : 16; }

 private:
  const ModelFolder& model_;
};

// How a causal run goes through the video, in latent frames.
struct Window {
  // The frame of the video at which a chunk starts. The first latent frame is one frame.
  int64_t start_of(int64_t chunk) const { return std::max<int64_t>((chunk * chunk_frames - 1) * time_stride + 1, 0); }

  int64_t chunk_frames;
  int64_t frames;
  int64_t sink;
  bool numbers_within;  // and not from the video's start
  int64_t time_stride;
};

// A request that has been checked, with nothing left unset.
struct Settings {
  int64_t steps_of(Expert expert) const {
    return expert == Expert::high_noise ? high_noise_steps : schedule.steps() - high_noise_steps;
  }
  double guidance_of(Expert expert) const { return expert == Expert::high_noise ? high_noise_cfg_scale : cfg_scale; }
  // Whether it runs a second pass, on the negative prompt.
  bool is_guided(Expert expert) const { return steps_of(expert) > 0 && guidance_of(expert) > 1; }
  bool is_guided() const { return is_guided(Expert::high_noise) || is_guided(Expert::low_noise); }

  // The same settings as a request that would repeat them.
  Request request;
  Shape latents;  // [channels, frames, height, width]
  SchedulerConfig scheduler;
  Schedule schedule;
  int64_t high_noise_steps = 0;
  double cfg_scale;
  double high_noise_cfg_scale;
  ReuseRule reuse;
  std::optional<Window> window;
  std::vector<Tensor> images;  // of -i and then --end-img, at their own sizes
};

Settings resolve_settings(const Request& request, const Variant& variant, MediaReader& media, const NoteSink& note);

}  // namespace mutoscope::wan
