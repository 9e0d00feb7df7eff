#include "pipelines/checks.h"

#include <algorithm>

namespace mutoscope {
namespace {

// The sizes that a model makes along one axis: first, first + step, and so on.
struct Grid {
  int64_t first;
  int64_t step;
  int64_t count;
};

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
  request.frames = nearest_on({1, rule.time_stride, rule.most_units}, "--video-frames",
                              either(request.frames, defaults.frames), note);
  request.fps = checked_fps(either(request.fps, defaults.fps));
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
    if (request.steps.value_or(schedule.steps()) != schedule.steps() || request.flow_shift) {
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

void refuse_expert_flags(const Request& request, const ModelFolder& model) {
  if (!request.high_noise_steps && !request.high_noise_cfg_scale && !request.moe_boundary) return;
  throw InputError(
      concat("--high-noise-steps, --high-noise-cfg-scale and --moe-boundary need a model with two experts, and ",
             model.folder().path(), " has one. Leave them out"));
}

void refuse_ltx_flags(const Request& request, const ModelFolder& model) {
  const std::initializer_list<std::pair<const char*, bool>> flags{
      {"--audio-cfg-scale", request.audio_cfg_scale.has_value()},
      {"--stg-scale", request.stg_scale.has_value()},
      {"--stg-blocks", !request.stg_blocks.empty()},
      {"--modality-scale", request.modality_scale.has_value()},
      {"--guidance-rescale", request.guidance_rescale.has_value()},
      {"--upsampler", !request.upsampler.empty()},
      {"--stage-two-sigmas", !request.stage_two_sigmas.empty()}};
  for (const auto& [flag, given] : flags) {
    if (given) throw InputError(concat(flag, " is for LTX, which ", model.folder().path(), " is not. Leave it out"));
  }
}

}  // namespace mutoscope
