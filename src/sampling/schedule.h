#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace mutoscope {

// A SchedulerConfig holds the contents of a diffusers scheduler_config.json. Options that would change the result and
// are not implemented are refused.
struct SchedulerConfig {
  // A Growth makes the shift grow with the token count, along a line through two points, and stop at the second.
  struct Growth {
    double shift_at(int64_t count) const;

    std::array<double, 2> tokens;
    std::array<double, 2> values;
    bool exponential;  // If this is set, `values` holds the logarithms of the shifts.
  };

  static SchedulerConfig read(const Json& config);

  std::string_view sampler = "unipc";  // `sampler` is a name in the table of samplers.
  double eta = 1;
  double shift = 1;
  // `growth` is applied by the caller, which sets `shift` from it. Only `Schedule::stretched` reads `last_sigma`.
  std::optional<Growth> growth;
  double last_sigma = 0;  // 0 leaves the last level wherever the shift puts it.
  int64_t training_steps = 1000;
  // Only UniPC uses `order` and `uncorrected_steps`.
  int64_t order = 2;
  std::vector<int64_t> uncorrected_steps;
};

struct NoiseLevel {
  float sigma;
  float timestep;  // The model receives this value.
};

// A Schedule lists noise levels from 1 (noise) down to 0 (clean).
struct Schedule {
  // `spaced` gives the levels of diffusers' UniPC or Euler scheduler.
  static Schedule spaced(const SchedulerConfig& config, int64_t steps);
  // `simple` gives the levels of the scheduler named "simple".
  static Schedule simple(const SchedulerConfig& config, int64_t steps);
  // `stretched` takes even steps from 1, shifts them, and stretches them to end at `last_sigma`.
  static Schedule stretched(const SchedulerConfig& config, int64_t steps);
  // `through` takes the given levels, with no shift, and appends 0.
  static Schedule through(const SchedulerConfig& config, std::vector<double> sigmas);

  int64_t steps() const { return std::ssize(timesteps); }
  NoiseLevel level(size_t step) const { return {sigmas[step], timesteps[step]}; }

  std::vector<float> sigmas;     // There is one more sigma than there are steps.
  std::vector<float> timesteps;  // The model receives these values.
};

// A Scheduler is one of ComfyUI's ways to space the noise levels.
struct Scheduler {
  std::string_view name;
  // `levels` omits the final 0. It returns fewer than `steps` levels if some would repeat.
  std::vector<double> (*levels)(double shift, int64_t steps);
  bool is_shifted = true;
};

std::span<const Scheduler> schedulers();

}  // namespace mutoscope
