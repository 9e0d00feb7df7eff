#pragma once

#include <optional>

#include "core/text.h"
#include "mutoscope/error.h"
#include "pipelines/recipe.h"
#include "sampling/schedule.h"

// The checks on a request that every family makes.
namespace mutoscope {

constexpr int64_t kMostSteps = 10000;

template <typename Number>
Number within(const char* flag, Number value, Number least, Number most) {
  if (value >= least && value <= most) return value;  // false for NaN
  throw InputError(concat(flag, " is ", value, ", but must be from ", least, " to ", most));
}

template <typename Value>
Value either(const std::optional<Value>& chosen, const std::optional<Value>& fallback) {
  return chosen.value_or(fallback.value_or(Value()));
}

double checked_fps(double fps);

// The sizes that a model makes.
struct SizeRule {
  int64_t width_unit;
  int64_t height_unit;
  int64_t time_stride;
  int64_t most_units;  // along any axis
};

// Sets the request's width, height, frames and fps, to the nearest that the rule allows.
void resolve_size(Request& request, const Request& defaults, const SizeRule& rule, const NoteSink& note);

// Levels as the user gives them, with or without the last 0.
Schedule given_schedule(const char* flag, std::vector<double> sigmas, const SchedulerConfig& scheduler);
// Applies --sampling-method and --flow-shift to the scheduler, and gives the schedule of --sigmas or else `spaced()`.
Schedule resolve_schedule(Request& request, SchedulerConfig& scheduler, const std::function<Schedule()>& spaced,
                          const NoteSink& note);

// Each refuses the flags that only some other model has.
void refuse_expert_flags(const Request& request, const ModelFolder& model);
void refuse_ltx_flags(const Request& request, const ModelFolder& model);

}  // namespace mutoscope
