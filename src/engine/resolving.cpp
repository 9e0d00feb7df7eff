#include "engine/resolving.h"

#include <algorithm>

#include "engine/images.h"
#include "sampling/samplers.h"

namespace mutoscope {
namespace {

// A tie rounds down, as in diffusers.
int64_t nearest_on(const Grid& grid, const Message& size, int64_t wanted, const NoteSink& note) {
  within<int64_t>(size, wanted, 1, grid.first + (grid.count - 1) * grid.step);
  const int64_t nearest =
      grid.first + std::max<int64_t>(wanted - grid.first + (grid.step - 1) / 2, 0) / grid.step * grid.step;
  if (nearest != wanted) {
    note(message(size, " ", wanted, " is adjusted to ", nearest, ": this model makes ", grid.first, ", ",
                 grid.first + grid.step, ", ", grid.first + 2 * grid.step, " and so on"));
  }
  return nearest;
}

// A one-letter flag is unclear at the start of a message, so the setting's name follows it.
Message spelled_out(std::string_view setting) {
  Message mentioned = mention(setting);
  mentioned.parts[0].text += concat(" (", setting, ")");
  return mentioned;
}

bool falls(const Schedule& schedule) {
  return std::ranges::adjacent_find(schedule.sigmas, std::less_equal()) == schedule.sigmas.end();
}

}  // namespace

void resolve_size(Request& request, const Request& defaults, const SizeRule& rule, const NoteSink& note) {
  const auto grid = [&](int64_t unit) { return Grid{unit, unit, rule.most_units}; };
  request.width = nearest_on(grid(rule.width_unit), spelled_out("width"), either(request.width, defaults.width), note);
  request.height =
      nearest_on(grid(rule.height_unit), spelled_out("height"), either(request.height, defaults.height), note);
  request.frames = nearest_on(rule.frames, mention("frames"), either(request.frames, defaults.frames), note);
  request.fps = either(request.fps, defaults.fps);
  resolve_fit(request);
}

Schedule given_schedule(std::string_view setting, std::vector<double> sigmas, const SchedulerConfig& scheduler) {
  if (sigmas.size() > 1 && sigmas.back() == 0) sigmas.pop_back();
  within<int64_t>(message("the number of ", mention(setting)), std::ssize(sigmas), 1, kMostSteps);
  Schedule schedule = Schedule::through(scheduler, sigmas);
  if (!falls(schedule)) throw InputError(message(mention(setting), " must fall at every step, as in 1,0.75,0.4,0"));
  return schedule;
}

void resolve_sampler(Request& request, SchedulerConfig& scheduler, const NoteSink& note) {
  const Sampler& sampler = sampler_named(request.sampling_method ? *request.sampling_method : scheduler.sampler);
  request.sampling_method = scheduler.sampler = sampler.name;
  if (sampler.takes_eta) {
    request.eta = scheduler.eta = request.eta.value_or(1);
  } else if (std::exchange(request.eta, std::nullopt)) {
    note(message("{eta} is ignored, since the sampler is ", sampler.name));
  }
}

Schedule resolve_schedule(Request& request, SchedulerConfig& scheduler, int64_t steps,
                          Schedule (*own_levels)(const SchedulerConfig&, int64_t steps), const NoteSink& note) {
  if (!request.sigmas.empty()) {
    Schedule schedule = given_schedule("sigmas", request.sigmas, scheduler);
    const int64_t high = std::clamp<int64_t>(request.high_noise_steps.value_or(0), 0, schedule.steps());
    if ((request.steps && *request.steps != schedule.steps() - high) || request.flow_shift)
      note(message("{sigmas} are used as they are, so {steps} and {flow_shift} are ignored"));
    if (request.scheduler) note(message("{sigmas} are used as they are, so {scheduler} is ignored"));
    request.flow_shift.reset();
    request.scheduler.reset();
    return schedule;
  }

  if (steps < 1 || steps > kMostSteps) within<int64_t>("{steps}", request.steps.value_or(steps), 1, kMostSteps);
  const bool has_own_shift = request.flow_shift.has_value();
  request.flow_shift = scheduler.shift =
      within("{flow_shift}", request.flow_shift.value_or(scheduler.shift), 0.01, 1e30);
  Schedule schedule;
  if (request.scheduler) {
    const Scheduler& named = *std::ranges::find(schedulers(), *request.scheduler, &Scheduler::name);
    const std::vector<double> sigmas = named.levels(scheduler.shift, steps);
    schedule = Schedule::through(scheduler, sigmas);
    if (!named.is_shifted && has_own_shift)
      note(message("{flow_shift} is ignored, since ", named.name, " is not shifted"));
    if (!named.is_shifted) request.flow_shift.reset();
    if (schedule.steps() < steps) {
      // Repeating the job with its reduced step count would give other levels, so the settings record the levels.
      note(concat("there are only ", schedule.steps(), " steps, since ", named.name, " repeats some of its levels"));
      request.sigmas = sigmas;
      request.flow_shift.reset();
      request.scheduler.reset();
    }
  } else {
    schedule = own_levels(scheduler, steps);
  }
  if (!falls(schedule))
    throw InputError(message("the noise levels are too close together. Lower {steps} or {flow_shift}"));
  return schedule;
}

std::optional<ReuseRule> resolve_reuse(Request& request, ReuseRule rule) {
  if (request.cache_mode != "flowcache") {
    if (!request.cache_threshold && !request.cache_warmup && !request.kv_budget && !request.kv_queries) return {};
    throw InputError(
        message("{cache_threshold}, {cache_warmup}, {kv_budget} and {kv_queries} need {cache_mode} flowcache"));
  }
  request.cache_threshold = rule.threshold = request.cache_threshold.value_or(rule.threshold);
  request.cache_warmup = rule.warmup = request.cache_warmup.value_or(rule.warmup);
  return rule;
}

void sort_prompt_changes(Request& request) {
  std::ranges::stable_sort(request.prompt_changes, {}, &PromptChange::frame);
  for (const PromptChange& change : request.prompt_changes)
    within<int64_t>("the frame of {prompt_changes}", change.frame, 0, kMostFrames);
}

void note_unused_changes(const std::vector<int64_t>& chunk_starts, const Request& request,
                         const std::vector<Binding>& bindings, const NoteSink& note) {
  const auto check = [&](const Message& flag, int64_t from, std::optional<int64_t> until) {
    const auto start = std::ranges::lower_bound(chunk_starts, from);
    if (start == chunk_starts.end()) {
      note(message(flag, " ", from, " is not used, since the last chunk or window starts at frame ",
                   chunk_starts.back()));
    } else if (until && *until <= *start) {
      note(message(flag, " ", from, " is not used, since the next chunk or window starts at frame ", *start,
                   ", after the change at ", *until));
    }
  };
  const std::vector<PromptChange>& changes = request.prompt_changes;
  for (size_t i = 0; i < changes.size(); ++i) {
    check(mention("prompt_changes"), changes[i].frame,
          i + 1 < changes.size() ? std::optional(changes[i + 1].frame) : std::nullopt);
  }
  for (const Binding& binding : bindings) {
    if (binding.from_frame > 0) check(mention("loras_at"), binding.from_frame, binding.until_frame);
  }
}

size_t prompt_at(const Request& request, int64_t frame) {
  return std::ranges::upper_bound(request.prompt_changes, frame, {}, &PromptChange::frame) -
         request.prompt_changes.begin();
}

void refuse_guidance(Request& request, std::string_view model, const NoteSink& note) {
  if (request.cfg_scale > 1) throw InputError(message(model, " has its guidance built in. Leave out {cfg_scale}"));
  if (!request.negative_prompt.value_or("").empty()) note(concat(model, " has no use for a negative prompt"));
  request.cfg_scale = 1;
}

void refuse_foreign_settings(const Request& request, const ModelFolder& model) {
  for (const Setting& setting : all_settings()) {
    if (!is_set(setting, request) || model.family().takes(setting)) continue;
    // Every record has a negative prompt, and an empty one is none.
    if (setting.name == "negative_prompt" && request.negative_prompt == "") continue;
    const std::string owners = titles_of(model.families(), [&](const Family& family) { return family.takes(setting); });
    refuse_settings({setting.name}, request, owners.empty() ? std::string("another model") : owners, model);
  }
}

void refuse_settings(std::initializer_list<std::string_view> names, const Request& request, const Message& owner,
                     const ModelFolder& model) {
  for (const std::string_view name : names) {
    if (is_set(setting_named(name), request))
      throw InputError(
          message(mention(name), " is for ", owner, ", which ", model.folder().path(), " is not. Leave it out"));
  }
}

}  // namespace mutoscope
