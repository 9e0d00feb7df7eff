#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace mutoscope {

enum class Method : uint8_t { unipc, euler };

std::string_view name_of(Method method);
// Throws an InputError for an unknown name.
Method method_named(std::string_view name);

// What a diffusers scheduler_config.json says. Options that would change the result and are not implemented are
// refused.
struct SchedulerConfig {
  static SchedulerConfig read(const Json& config);

  Method method = Method::unipc;
  double shift = 1;
  int64_t training_steps = 1000;
  int64_t order = 2;                       // UniPC's
  std::vector<int64_t> uncorrected_steps;  // UniPC's
};

// Noise levels from 1 (noise) down to 0 (clean).
struct Schedule {
  // The grid of diffusers' scheduler for the method.
  static Schedule spaced(const SchedulerConfig& config, int64_t steps);
  // These levels as they are, then 0.
  static Schedule through(const SchedulerConfig& config, std::vector<double> sigmas);

  int64_t steps() const { return std::ssize(timesteps); }

  std::vector<float> sigmas;     // one more than there are steps
  std::vector<float> timesteps;  // what the model is told
};

}  // namespace mutoscope
