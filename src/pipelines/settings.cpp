#include "pipelines/settings.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr int64_t kMostSteps = 10000;

template <typename Number>
Number within(const char* flag, Number value, Number least, Number most) {
  if (value >= least && value <= most) return value;  // false for NaN
  throw InputError(concat(flag, " is ", value, ", but must be from ", least, " to ", most));
}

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

template <typename Value>
Value either(const std::optional<Value>& chosen, const std::optional<Value>& fallback) {
  return chosen.value_or(fallback.value_or(Value()));
}

void resolve_size(const ModelFolder& model, const Request& defaults, const NoteSink& note, Settings& settings) {
  const wan::TransformerConfig config = model.transformer(Expert::high_noise);
  const auto [space, time] = model.strides();
  const auto grid = [&](int64_t unit) { return Grid{unit, unit, config.most_positions}; };
  Request& request = settings.request;
  const int64_t width =
      nearest_on(grid(space * config.patch[2]), "-W (width)", either(request.width, defaults.width), note);
  const int64_t height =
      nearest_on(grid(space * config.patch[1]), "-H (height)", either(request.height, defaults.height), note);
  const int64_t frames =
      nearest_on({1, time, config.most_positions}, "--video-frames", either(request.frames, defaults.frames), note);
  settings.latents = {config.channels, (frames - 1) / time + 1, height / space, width / space};
  settings.fps = checked_fps(either(request.fps, defaults.fps));
  request.width = width;
  request.height = height;
  request.frames = frames;
  request.fps = settings.fps;
}

Schedule given_schedule(const Request& request, const SchedulerConfig& scheduler, const NoteSink& note) {
  std::vector<double> sigmas = request.sigmas;
  if (sigmas.size() > 1 && sigmas.back() == 0) sigmas.pop_back();
  within<int64_t>("the number of --sigmas", std::ssize(sigmas), 1, kMostSteps);
  for (const double sigma : sigmas) within("one of --sigmas", sigma, 0.0, 1.0);
  if (request.steps || request.flow_shift)
    note("--sigmas are used as they are, so --steps and --flow-shift are ignored");
  return Schedule::through(scheduler, sigmas);
}

void resolve_schedule(const ModelFolder& model, const Request& defaults, const NoteSink& note, Settings& settings) {
  Request& request = settings.request;
  SchedulerConfig& scheduler = settings.scheduler = model.scheduler();
  if (request.sampling_method) scheduler.method = method_named(*request.sampling_method);
  request.sampling_method = name_of(scheduler.method);
  if (request.sigmas.empty()) {
    request.flow_shift = scheduler.shift =
        within("--flow-shift", request.flow_shift.value_or(scheduler.shift), 0.01, 1000.0);
    const auto high = within<int64_t>("--high-noise-steps", request.high_noise_steps.value_or(0), 0, kMostSteps);
    const int64_t steps = request.steps
                              ? high + within<int64_t>("--steps", *request.steps, high > 0 ? 0 : 1, kMostSteps)
                              : within<int64_t>("--steps", defaults.steps.value_or(0), 1, kMostSteps);
    settings.schedule = Schedule::spaced(scheduler, steps);
  } else {
    settings.schedule = given_schedule(request, scheduler, note);
    request.flow_shift.reset();
  }
  if (std::ranges::adjacent_find(settings.schedule.sigmas, std::less_equal()) != settings.schedule.sigmas.end()) {
    throw InputError(request.sigmas.empty() ? "the noise levels are too close together. Lower --steps or --flow-shift"
                                            : "--sigmas must fall at every step, as in 1,0.75,0.4,0");
  }
}

void resolve_experts(const Request& defaults, Settings& settings) {
  Request& request = settings.request;
  if (request.high_noise_steps) {
    if (request.moe_boundary)
      throw InputError("--high-noise-steps and --moe-boundary both say where the experts change. Give one");
    settings.high_noise_steps =
        within<int64_t>("--high-noise-steps", *request.high_noise_steps, 0, settings.schedule.steps());
  } else {
    const double boundary = within("--moe-boundary", either(request.moe_boundary, defaults.moe_boundary), 0.0, 1.0);
    const auto threshold = static_cast<float>(boundary * static_cast<double>(settings.scheduler.training_steps));
    settings.high_noise_steps =
        std::ranges::count_if(settings.schedule.timesteps, [=](float t) { return t >= threshold; });
  }
  settings.high_noise_cfg_scale =
      within("--high-noise-cfg-scale", either(request.high_noise_cfg_scale, defaults.high_noise_cfg_scale), 0.0, 1e30);
  request.high_noise_cfg_scale = settings.high_noise_cfg_scale;
  request.high_noise_steps = settings.high_noise_steps;
  request.moe_boundary.reset();
}

}  // namespace

double checked_fps(double fps) { return within("--fps", fps, 0.01, 1000.0); }

Settings resolve_settings(const Request& request, const ModelFolder& model, const NoteSink& note) {
  if (!model.has_two_experts() && (request.high_noise_steps || request.high_noise_cfg_scale || request.moe_boundary)) {
    throw InputError(
        concat("--high-noise-steps, --high-noise-cfg-scale and --moe-boundary need a model with two experts, and ",
               model.folder().path(), " has one. Leave them out"));
  }
  const Request defaults = model.defaults();
  Settings settings{.request = request};
  resolve_size(model, defaults, note, settings);
  resolve_schedule(model, defaults, note, settings);
  if (model.has_two_experts()) resolve_experts(defaults, settings);
  settings.request.steps = settings.steps_of(Expert::low_noise);
  settings.request.cfg_scale = settings.cfg_scale =
      within("--cfg-scale", either(request.cfg_scale, defaults.cfg_scale), 0.0, 1e30);
  return settings;
}

}  // namespace mutoscope
