#pragma once

#include "models/wan/config.h"
#include "pipelines/recipe.h"
#include "sampling/schedule.h"

namespace mutoscope::wan {

// Which of the Wan models a folder holds.
class Variant {
 public:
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
  double default_fps() const { return is_ti2v() ? 24 : 16; }

 private:
  const ModelFolder& model_;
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
};

Settings resolve_settings(const Request& request, const Variant& variant, const NoteSink& note);

}  // namespace mutoscope::wan
