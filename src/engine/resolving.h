#pragma once

#include <optional>

#include "core/text.h"
#include "engine/recipe.h"
#include "mutoscope/error.h"
#include "sampling/reuse.h"
#include "sampling/schedule.h"
#include "settings/checks.h"

// Families share these steps when they turn a request into a job.
namespace mutoscope {

// Along one axis, a model makes the sizes first, first + step, and so on.
struct Grid {
  int64_t first;
  int64_t step;
  int64_t count;
};

// A SizeRule says which video sizes a model makes.
struct SizeRule {
  int64_t width_unit;
  int64_t height_unit;
  int64_t most_units;
  Grid frames;
};

// The request gets its fps, and the nearest width, height and frame count that the rule allows.
void resolve_size(Request& request, const Request& defaults, const SizeRule& rule, const NoteSink& note);

// `sigmas` are the noise levels that the user gave in `setting`, with or without the final 0.
Schedule given_schedule(std::string_view setting, std::vector<double> sigmas, const SchedulerConfig& scheduler);

// The scheduler takes the request's sampler, if any, and the request records the sampler in use.
void resolve_sampler(Request& request, SchedulerConfig& scheduler, const NoteSink& note);

// The scheduler takes the request's shift. The noise levels come from the first of these that exists:
// 1. the request's own levels;
// 2. the scheduler that the request names;
// 3. the model's `own_levels`.
Schedule resolve_schedule(Request& request, SchedulerConfig& scheduler, int64_t steps,
                          Schedule (*own_levels)(const SchedulerConfig&, int64_t steps), const NoteSink& note);

// These defaults are for models that make a whole clip at once.
constexpr ReuseRule kWholeClipReuse{.threshold = 0.05, .warmup = 3};

// The result is empty unless the request has --cache-mode flowcache. `rule` holds the defaults.
std::optional<ReuseRule> resolve_reuse(Request& request, ReuseRule rule);

void sort_prompt_changes(Request& request);
// The user gets a note for each prompt change or LoRA that no chunk will use.
void note_unused_changes(const std::vector<int64_t>& chunk_starts, const Request& request,
                         const std::vector<Binding>& bindings, const NoteSink& note);
// A chunk that starts at `frame` uses this prompt: 0 is the request's own, 1 is its first change, and so on.
size_t prompt_at(const Request& request, int64_t frame);
// A model that takes no guidance calls this to refuse a `cfg_scale` above 1.
void refuse_guidance(Request& request, std::string_view model, const NoteSink& note);

// The request may have only settings that the model's family lists.
void refuse_foreign_settings(const Request& request, const ModelFolder& model);
// The request may have none of these settings, which are only for `owner`.
void refuse_settings(std::initializer_list<std::string_view> names, const Request& request, const Message& owner,
                     const ModelFolder& model);

}  // namespace mutoscope
