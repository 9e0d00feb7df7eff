#pragma once

#include <optional>

#include "core/text.h"
#include "engine/recipe.h"
#include "mutoscope/error.h"
#include "sampling/reuse.h"
#include "sampling/schedule.h"

// The checks on a request that every family makes.
namespace mutoscope {

constexpr int64_t kMostSteps = 10000;
// Of a chunk-by-chunk run: over ten hours.
constexpr int64_t kMostFrames = 1'000'000;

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

// The sizes that a model makes along one axis: first, first + step, and so on.
struct Grid {
  int64_t first;
  int64_t step;
  int64_t count;
};

// The sizes that a model makes.
struct SizeRule {
  int64_t width_unit;
  int64_t height_unit;
  int64_t most_units;
  Grid frames;
};

// Sets the request's width, height, frames and fps, to the nearest that the rule allows.
void resolve_size(Request& request, const Request& defaults, const SizeRule& rule, const NoteSink& note);

// Levels as the user gives them, with or without the last 0.
Schedule given_schedule(const char* flag, std::vector<double> sigmas, const SchedulerConfig& scheduler);
// Applies --sampling-method and --flow-shift to the scheduler, and gives the schedule of --sigmas or else `spaced()`.
Schedule resolve_schedule(Request& request, SchedulerConfig& scheduler, const std::function<Schedule()>& spaced,
                          const NoteSink& note);

// For models that make a whole clip at once.
constexpr ReuseRule kWholeClipReuse{.threshold = 0.05, .warmup = 3};

// The rule of --cache-mode flowcache, if that is asked for.
std::optional<ReuseRule> resolve_reuse(Request& request, const ReuseRule& defaults);

void sort_prompt_changes(Request& request);
// Of prompts and adapters that no chunk will see.
void note_unused_changes(const std::vector<int64_t>& chunk_starts, const Request& request,
                         const std::vector<Binding>& bindings, const NoteSink& note);
// For a chunk that starts at this frame: 0 for the request's own prompt, 1 for its first change, and so on.
size_t prompt_at(const Request& request, int64_t frame);
// For a model that takes no guidance.
void refuse_guidance(Request& request, std::string_view model, const NoteSink& note);

// What only some models have flags for.
enum class Feature : uint8_t { experts, ltx, chunks, causal, magi };

void refuse_flags_but_for(std::initializer_list<Feature> features, const Request& request, const ModelFolder& model);

}  // namespace mutoscope
