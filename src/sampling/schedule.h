#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace mutoscope {

// What a diffusers scheduler_config.json says. Options that would change the result and are not implemented are
// refused.
struct SchedulerConfig {
  // A shift that grows with the number of tokens, along a line through two points, and stops at the second.
  struct Growth {
    double shift_at(int64_t count) const;

    std::array<double, 2> tokens;
    std::array<double, 2> values;
    bool exponential;  // the values are the shifts' logarithms
  };

  static SchedulerConfig read(const Json& config);

  std::string_view sampler = "unipc";  // It is a name in the table of samplers.
  double eta = 1;
  double shift = 1;
  // Only `Schedule::stretched` takes these two.
  std::optional<Growth> growth;
  double last_sigma = 0;  // 0 for wherever the shift puts it
  int64_t training_steps = 1000;
  int64_t order = 2;                       // UniPC's
  std::vector<int64_t> uncorrected_steps;  // UniPC's
};

struct NoiseLevel {
  float sigma;
  float timestep;  // The model is told this.
};

// Noise levels from 1 (noise) down to 0 (clean).
struct Schedule {
  // The grid of diffusers' scheduler for UniPC or Euler.
  static Schedule spaced(const SchedulerConfig& config, int64_t steps);
  // The grid of the scheduler of that name.
  static Schedule simple(const SchedulerConfig& config, int64_t steps);
  // Even steps from 1, shifted, and stretched to end at `last_sigma`.
  static Schedule stretched(const SchedulerConfig& config, int64_t steps);
  // These levels as they are, then 0.
  static Schedule through(const SchedulerConfig& config, std::vector<double> sigmas);

  int64_t steps() const { return std::ssize(timesteps); }
  NoiseLevel level(size_t step) const { return {sigmas[step], timesteps[step]}; }

  std::vector<float> sigmas;     // one more than there are steps
  std::vector<float> timesteps;  // what the model is told
};

// One of ComfyUI's ways to space the noise levels.
struct Scheduler {
  std::string_view name;
  // It gives the levels without the last 0. There are fewer than `steps` if some would repeat.
  std::vector<double> (*levels)(double shift, int64_t steps);
  bool is_shifted = true;
};

std::span<const Scheduler> schedulers();

}  // namespace mutoscope
