#include "engine/checks.h"

#include <algorithm>
#include <array>

#include "engine/pictures.h"

namespace mutoscope {
namespace {

// A tie goes down, as diffusers' rounding does.
int64_t nearest_on(const Grid& grid, const char* flag, int64_t wanted, const NoteSink& note) {
  within<int64_t>(flag, wanted, 1, grid.first + (grid.count - 1) * grid.step);
  const int64_t nearest =
      grid.first + std::max<int64_t>(wanted - grid.first + (grid.step - 1) / 2, 0) / grid.step * grid.step;
  if (nearest != wanted) {
    note(concat(flag, " ", wanted, " is adjusted to ", nearest, ": this model makes ", grid.first, ", ",
                grid.first + grid.step, ", ", grid.first + 2 * grid.step, " and so on"));
  }
  return nearest;
}

bool falls(const Schedule& schedule) {
  return std::ranges::adjacent_find(schedule.sigmas, std::less_equal()) == schedule.sigmas.end();
}

}  // namespace

double checked_fps(double fps) { return within("--fps", fps, 0.01, 1000.0); }

void resolve_size(Request& request, const Request& defaults, const SizeRule& rule, const NoteSink& note) {
  const auto grid = [&](int64_t unit) { return Grid{unit, unit, rule.most_units}; };
  request.width = nearest_on(grid(rule.width_unit), "-W (width)", either(request.width, defaults.width), note);
  request.height = nearest_on(grid(rule.height_unit), "-H (height)", either(request.height, defaults.height), note);
  request.frames = nearest_on(rule.frames, "--video-frames", either(request.frames, defaults.frames), note);
  request.fps = checked_fps(either(request.fps, defaults.fps));
  resolve_fit(request);
}

Schedule given_schedule(const char* flag, std::vector<double> sigmas, const SchedulerConfig& scheduler) {
  if (sigmas.size() > 1 && sigmas.back() == 0) sigmas.pop_back();
  within<int64_t>(concat("the number of ", flag).c_str(), std::ssize(sigmas), 1, kMostSteps);
  for (const double sigma : sigmas) within(concat("one of ", flag).c_str(), sigma, 0.0, 1.0);
  Schedule schedule = Schedule::through(scheduler, sigmas);
  if (!falls(schedule)) throw InputError(concat(flag, " must fall at every step, as in 1,0.75,0.4,0"));
  return schedule;
}

Schedule resolve_schedule(Request& request, SchedulerConfig& scheduler, const std::function<Schedule()>& spaced,
                          const NoteSink& note) {
  if (request.sampling_method) scheduler.method = method_named(*request.sampling_method);
  request.sampling_method = name_of(scheduler.method);
  if (!request.sigmas.empty()) {
    Schedule schedule = given_schedule("--sigmas", request.sigmas, scheduler);
    const int64_t high = std::clamp<int64_t>(request.high_noise_steps.value_or(0), 0, schedule.steps());
    if ((request.steps && *request.steps != schedule.steps() - high) || request.flow_shift) {
      note("--sigmas are used as they are, so --steps and --flow-shift are ignored");
    }
    request.flow_shift.reset();
    return schedule;
  }
  request.flow_shift = scheduler.shift =
      within("--flow-shift", request.flow_shift.value_or(scheduler.shift), 0.01, 1e30);
  Schedule schedule = spaced();
  if (!falls(schedule)) throw InputError("the noise levels are too close together. Lower --steps or --flow-shift");
  return schedule;
}

std::optional<ReuseRule> resolve_reuse(Request& request, const ReuseRule& defaults) {
  const std::string mode = request.cache_mode.value_or("none");
  if (mode != "none" && mode != "flowcache")
    throw InputError(concat("--cache-mode ", quote(mode), " is unknown. Use none or flowcache"));
  if (mode == "none") {
    if (!request.cache_threshold && !request.cache_warmup && !request.kv_budget && !request.kv_queries) return {};
    throw InputError("--cache-threshold, --cache-warmup, --kv-budget and --kv-queries need --cache-mode flowcache");
  }
  const ReuseRule rule{
      within("--cache-threshold", request.cache_threshold.value_or(defaults.threshold), 0.0, 1e30),
      within<int64_t>("--cache-warmup", request.cache_warmup.value_or(defaults.warmup), 0, kMostSteps)};
  request.cache_threshold = rule.threshold;
  request.cache_warmup = rule.warmup;
  return rule;
}

void sort_prompt_changes(Request& request) {
  std::ranges::stable_sort(request.prompt_changes, {}, &PromptChange::frame);
  for (const PromptChange& change : request.prompt_changes)
    within<int64_t>("the frame of --prompt-at", change.frame, 0, kMostFrames);
}

void note_unused_changes(const std::vector<int64_t>& chunk_starts, const Request& request,
                         const std::vector<Binding>& bindings, const NoteSink& note) {
  const auto check = [&](const char* flag, int64_t from, std::optional<int64_t> until) {
    const auto start = std::ranges::lower_bound(chunk_starts, from);
    if (start == chunk_starts.end()) {
      note(concat(flag, " ", from, " is not used, since the last chunk starts at frame ", chunk_starts.back()));
    } else if (until && *until <= *start) {
      note(concat(flag, " ", from, " is not used, since the next chunk starts at frame ", *start,
                  ", after the change at ", *until));
    }
  };
  const std::vector<PromptChange>& changes = request.prompt_changes;
  for (size_t i = 0; i < changes.size(); ++i) {
    check("--prompt-at", changes[i].frame, i + 1 < changes.size() ? std::optional(changes[i + 1].frame) : std::nullopt);
  }
  for (const Binding& binding : bindings) {
    if (binding.from_frame > 0) check("--lora-at", binding.from_frame, binding.until_frame);
  }
}

size_t prompt_at(const Request& request, int64_t frame) {
  return std::ranges::upper_bound(request.prompt_changes, frame, {}, &PromptChange::frame) -
         request.prompt_changes.begin();
}

void refuse_guidance(Request& request, std::string_view model, const NoteSink& note) {
  if (within("--cfg-scale", request.cfg_scale.value_or(1), 0.0, 1e30) > 1)
    throw InputError(concat(model, " has its guidance built in. Leave out --cfg-scale"));
  if (!request.negative_prompt.value_or("").empty()) note(concat(model, " has no use for a negative prompt"));
  request.cfg_scale = 1;
}

void refuse_flags_but_for(std::initializer_list<Feature> features, const Request& request, const ModelFolder& model) {
  const auto lacks = [features](Feature feature) { return std::ranges::count(features, feature) == 0; };
  if (lacks(Feature::experts) && (request.high_noise_steps || request.high_noise_cfg_scale || request.moe_boundary)) {
    throw InputError(
        concat("--high-noise-steps, --high-noise-cfg-scale and --moe-boundary need a model with two experts, and ",
               model.folder().path(), " has one. Leave them out"));
  }
  const std::initializer_list<std::tuple<Feature, const char*, bool>> flags{
      {Feature::ltx, "--audio-cfg-scale", request.audio_cfg_scale.has_value()},
      {Feature::ltx, "--stg-scale", request.stg_scale.has_value()},
      {Feature::ltx, "--stg-blocks", !request.stg_blocks.empty()},
      {Feature::ltx, "--modality-scale", request.modality_scale.has_value()},
      {Feature::ltx, "--guidance-rescale", request.guidance_rescale.has_value()},
      {Feature::ltx, "--image-crf", request.image_crf.has_value()},
      {Feature::ltx, "--upsampler", !request.upsampler.empty()},
      {Feature::ltx, "--stage-two-sigmas", !request.stage_two_sigmas.empty()},
      {Feature::chunks, "--chunk-frames", request.chunk_frames.has_value()},
      {Feature::chunks, "--prompt-at", !request.prompt_changes.empty()},
      {Feature::causal, "--causal", request.causal},
      {Feature::causal, "--kv-window", request.kv_window.has_value()},
      {Feature::causal, "--kv-sink", request.kv_sink.has_value()},
      {Feature::causal, "--kv-positions", request.kv_positions.has_value()},
      {Feature::magi, "--kv-budget", request.kv_budget.has_value()},
      {Feature::magi, "--kv-queries", request.kv_queries.has_value()},
      {Feature::magi, "--prefix-video", !request.prefix_video.empty()}};
  constexpr std::array kOwners{"", "LTX", "MAGI-1 or a Wan run with --causal", "a Wan run with --causal", "MAGI-1"};
  for (const auto& [feature, flag, given] : flags) {
    if (!given || !lacks(feature)) continue;
    const char* owner = std::string_view(flag) == "--causal" ? "Wan" : kOwners[static_cast<size_t>(feature)];
    throw InputError(concat(flag, " is for ", owner, ", which ", model.folder().path(), " is not. Leave it out"));
  }
}

}  // namespace mutoscope
