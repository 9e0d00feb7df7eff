#pragma once

#include <optional>

#include "core/text.h"
#include "engine/recipe.h"
#include "mutoscope/error.h"
#include "sampling/reuse.h"
#include "sampling/schedule.h"
#include "settings/checks.h"

// The steps that families share in turning a request into a job.
namespace mutoscope {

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

// Levels as the user gives them in this setting, with or without the last 0.
Schedule given_schedule(std::string_view setting, std::vector<double> sigmas, const SchedulerConfig& scheduler);

// Applies the request's sampler to the scheduler, and names the one in use in the request.
void resolve_sampler(Request& request, SchedulerConfig& scheduler, const NoteSink& note);

// Applies the request's shift to the scheduler, and gives the first of these that there is:
// 1. the request's own levels;
// 2. those of the scheduler that it names;
// 3. the model's own.
Schedule resolve_schedule(Request& request, SchedulerConfig& scheduler, int64_t steps,
                          Schedule (*own_levels)(const SchedulerConfig&, int64_t steps), const NoteSink& note);

// For models that make a whole clip at once.
constexpr ReuseRule kWholeClipReuse{.threshold = 0.05, .warmup = 3};

// The rule of --cache-mode flowcache, if that is asked for. `rule` has the defaults.
std::optional<ReuseRule> resolve_reuse(Request& request, ReuseRule rule);

void sort_prompt_changes(Request& request);
// Of prompts and LoRAs that no chunk will see.
void note_unused_changes(const std::vector<int64_t>& chunk_starts, const Request& request,
                         const std::vector<Binding>& bindings, const NoteSink& note);
// For a chunk that starts at this frame: 0 for the request's own prompt, 1 for its first change, and so on.
size_t prompt_at(const Request& request, int64_t frame);
// For a model that takes no guidance.
void refuse_guidance(Request& request, std::string_view model, const NoteSink& note);

// Refuses a setting that the model's family does not list.
void refuse_foreign_settings(const Request& request, const ModelFolder& model);
// Refuses any of these settings, which are only for `owner`.
void refuse_settings(std::initializer_list<std::string_view> names, const Request& request, const Message& owner,
                     const ModelFolder& model);

}  // namespace mutoscope
