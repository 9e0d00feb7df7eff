#pragma once

#include <functional>
#include <string>

#include "mutoscope/request.h"
#include "pipelines/model_folder.h"
#include "sampling/schedule.h"

namespace mutoscope {

using NoteSink = std::function<void(const std::string&)>;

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
  double fps;
  SchedulerConfig scheduler;
  Schedule schedule;
  int64_t high_noise_steps = 0;
  double cfg_scale;
  double high_noise_cfg_scale;
};

Settings resolve_settings(const Request& request, const ModelFolder& model, const NoteSink& note);
double checked_fps(double fps);

}  // namespace mutoscope
