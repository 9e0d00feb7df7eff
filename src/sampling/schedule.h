#pragma once

#include <array>
#include <cstdint>
#include <optional>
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
  // A shift that grows with the number of tokens, along a line through two points, and stops at the second.
  struct Growth {
    double shift_at(int64_t count) const;

    std::array<double, 2> tokens;
    std::array<double, 2> values;
    bool exponential;  // the values are the shifts' logarithms
  };

  static SchedulerConfig read(const Json& config);

  Method method = Method::unipc;
  double shift = 1;
  // Only `Schedule::stretched` takes these two.
  std::optional<Growth> growth;
  double last_sigma = 0;  // 0 for wherever the shift puts it
  int64_t training_steps = 1000;
  int64_t order = 2;                       // UniPC's
  std::vector<int64_t> uncorrected_steps;  // UniPC's
};

// Noise levels from 1 (noise) down to 0 (clean).
struct Schedule {
  // The grid of diffusers' scheduler for the method.
  static Schedule spaced(const SchedulerConfig& config, int64_t steps);
  // ComfyUI's `simple` grid: even steps down from 1, in thousandths, shifted.
  static Schedule simple(const SchedulerConfig& config, int64_t steps);
  // LTX's grid: even steps from 1, shifted, and stretched to end at `last_sigma`.
  static Schedule stretched(const SchedulerConfig& config, int64_t steps);
  // These levels as they are, then 0.
  static Schedule through(const SchedulerConfig& config, std::vector<double> sigmas);

  int64_t steps() const { return std::ssize(timesteps); }

  std::vector<float> sigmas;     // one more than there are steps
  std::vector<float> timesteps;  // what the model is told
};

}  // namespace mutoscope
