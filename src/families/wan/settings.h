#pragma once

#include <algorithm>

#include "engine/timeline.h"
#include "families/wan/networks/config.h"
#include "sampling/reuse.h"
#include "sampling/schedule.h"

namespace mutoscope::wan {

// A Variant tells which of the Wan models a folder holds.
class Variant {
 public:
  static constexpr int64_t kWidthOfSmallest = 1536;
  static constexpr int64_t kWidthOf14B = 5120;

  explicit Variant(const ModelFolder& model) : model_(model) {}

  const ModelFolder& model() const { return model_; }
  bool has_two_experts() const { return model_.index()["transformer_2"] && model_.index()["transformer_2"].at(1); }
  std::vector<Expert> experts() const;
  // The result is the name of the expert's subfolder.
  std::string transformer_name(Expert expert) const;
  TransformerConfig transformer(Expert expert) const {
    return TransformerConfig::read(model_.config(transformer_name(expert)));
  }
  VaeConfig vae() const { return VaeConfig::read(model_.config("vae")); }
  bool is_ti2v() const { return model_.index()["expand_timesteps"].boolean_or(false); }
  // The 5B models are TI2V-5B and Fun Inpaint 5B, which also counts as I2V.
  bool is_5b() const;
  // The result is true if the transformer's tensors could be those of one expert of A14B.
  bool has_the_shape_of_an_expert() const;
  // An I2V model needs an image. FLF2V counts as I2V, but TI2V does not, since its image is optional.
  bool is_i2v() const {
    const TransformerConfig config = transformer(Expert::high_noise);
    return config.input_channels > config.channels;
  }
  bool is_flf2v() const { return transformer(Expert::high_noise).image_positions > 0; }
  bool is_vace() const { return transformer(Expert::high_noise).is_vace(); }
  // A demo model records the sizes and settings that it was trained for.
  Json own_defaults() const { return model_.index()[model_.has_foreign_config() ? "" : "_defaults"]; }
  // Such a model has learned to see clean frames, at the timestep 0, among noisy ones.
  bool takes_clean_frames() const { return is_5b() || own_defaults()["clean_context"].boolean_or(false); }
  double default_fps() const { return is_5b() ? 24 : 16; }

 private:
  const ModelFolder& model_;
};

// A KvWindow describes how a causal run moves through the video. Its sizes are in latent frames.
struct KvWindow {
  int64_t chunk_frames;
  int64_t frames;
  int64_t sink;
  bool numbers_within;  // If true, positions count from the window's start, and not from the video's.
};

// Settings holds a request that has been checked, with nothing left unset.
struct Settings {
  int64_t steps_of(Expert expert) const {
    return expert == Expert::high_noise ? high_noise_steps : schedule.steps() - high_noise_steps;
  }
  double guidance_of(Expert expert) const { return expert == Expert::high_noise ? high_noise_cfg_scale : cfg_scale; }
  // A guided expert runs a second pass, on the negative prompt.
  bool is_guided(Expert expert) const { return steps_of(expert) > 0 && guidance_of(expert) > 1; }
  bool is_guided() const { return is_guided(Expert::high_noise) || is_guided(Expert::low_noise); }
  // The sampler works on this shape, which has VACE's references in front of the video's latents.
  Shape sample() const { return {latents[0], reference_frames + latents[1], latents[2], latents[3]}; }

  // `request` holds the resolved values, so running it again repeats these settings.
  Request request;
  Timeline timeline;  // A causal run has only its footage and its time.
  Shape latents;      // These are a window's, or all of a causal run's: [channels, frames, height, width].
  int64_t space_stride;
  SchedulerConfig scheduler;
  Schedule schedule;
  int64_t high_noise_steps = 0;
  double cfg_scale;
  double high_noise_cfg_scale;
  ReuseRule reuse;
  std::optional<KvWindow> window;
  // The first and then the last image are here at their original sizes. A first image that comes from the footage is a
  // placeholder.
  std::vector<Tensor> images;
  std::vector<Tensor> references;  // VACE's images of -i and then -r are at their original sizes too.
  int64_t reference_frames = 0;
};

Settings resolve_settings(const Request& request, const Variant& variant, const JobContext& context);

}  // namespace mutoscope::wan
