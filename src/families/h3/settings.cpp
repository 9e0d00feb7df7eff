#include "families/h3/settings.h"

#include <cmath>

#include "engine/images.h"
#include "families/h3/parts.h"

namespace mutoscope::h3 {
namespace {

constexpr int64_t kDefaultFrames = 124;
constexpr int64_t kDefaultSteps = 49;
constexpr int64_t kMostTrainedFrames = 362;
constexpr int64_t kMostVideoTokens = 2'000'000;

// Upstream's folder has both shifts in its index, and diffusers' has a scheduler for each.
double own_shift(const ModelFolder& model, bool of_audio) {
  Json shift = model.index()["_minimax_h3"]["sigma_shift_scales"][of_audio ? "audio" : "video"];
  const Folder folder = model.part(of_audio ? "audio_scheduler" : "scheduler");
  if (model.has_file(folder, "scheduler_config.json")) {
    const Json config = of_audio ? Json::parse(model.held_file(folder, "scheduler_config.json")) : model.scheduler();
    config["stochastic_sampling"].require(false);
    shift = config["shift"];
  }
  const double value = shift.number_or(of_audio ? 3 : 12);
  if (value < 0.01 || value > 1000) shift.refuse("must be from 0.01 to 1000");
  return value;
}

Timeline resolve_canvas(Request& request, const JobContext& context) {
  const Canvas canvas = Canvas::of(context.model);
  const auto [width, height] = canvas.size_for(16, 9, "");
  const Request defaults{.width = width, .height = height, .frames = kDefaultFrames, .fps = kFps};
  constexpr int64_t kUnit = kSpaceStride * kPatchSide;
  const ClipRule rule{.size = {kUnit, kUnit, 256, {kChunkFrames + kTailFrames, kChunkFrames, 128}},
                      .time = {kTailFrames, kChunkFrames, kTailLatents, kChunkLatents, kAudioLatentsPerSecond},
                      .space_stride = kSpaceStride,
                      .most_pixels = canvas.most_pixels,
                      .has_fixed_rate = true};
  Tensor image;
  if (const std::string& path = request.init_image.empty() ? request.end_image : request.init_image;
      !path.empty() && request.init_video.empty() && request.extend.empty()) {
    const auto [own_width, own_height] = context.media.size_of(path);
    if (!request.width && !request.height)
      std::tie(request.width, request.height) = canvas.size_for(own_width, own_height, path);
    image = Tensor::placeholder({own_height, own_width, 3});
  }
  if (request.fps.value_or(kFps) != kFps)
    throw InputError(message("{fps} is ", *request.fps, ", but this model makes ", kFps,
                             " frames a second, in step with its audio. Leave it out"));
  refuse_start_image_with_past(request);
  refuse_mask_without_clip(request);
  Timeline timeline =
      Timeline::resolve(request, defaults, rule, {kMostTrainedFrames, kChunkFrames + kTailFrames}, context, image);
  if (timeline.window_frames() < kDefaultFrames || timeline.window_frames() > kMostTrainedFrames)
    context.note(message("the model was trained on 5 to 15 seconds, which is {frames} ", kDefaultFrames, " to ",
                         kMostTrainedFrames));
  if (has_references(request) && request.init_video.empty() && request.extend.empty()) request.fit.reset();
  if (!request.ref_images.empty())
    request.ref_image_size = request.ref_image_size.value_or(canvas.reference_short_side);
  return timeline;
}

void resolve_sampling(Settings& settings, const JobContext& context) {
  Request& request = settings.request;
  // The shift relates the audio's noise levels to the video's, so it counts even where it doesn't space those.
  const double shift = within(
      "{flow_shift}", std::exchange(request.flow_shift, {}).value_or(own_shift(context.model, false)), 0.01, 1000.0);
  settings.scheduler = {.sampler = "euler", .shift = shift};
  resolve_sampler(request, settings.scheduler, context.note);
  settings.schedule = resolve_schedule(request, settings.scheduler, request.steps.value_or(kDefaultSteps),
                                       Schedule::stretched, context.note);
  settings.schedule.timesteps.assign(settings.schedule.sigmas.begin(), settings.schedule.sigmas.end() - 1);
  request.steps = settings.schedule.steps();
  settings.schedule = resolve_strength(request, settings.schedule);
  request.flow_shift = shift;
  request.audio_flow_shift = request.audio_flow_shift.value_or(own_shift(context.model, true));
  settings.shift_ratio = shift / *request.audio_flow_shift;
  settings.reuse = resolve_reuse(request, kWholeClipReuse).value_or(ReuseRule());
}

}  // namespace

std::string transformer_part(const ModelFolder& model, const Request& request) {
  return model.is_replaced("transformer") ? "transformer" : model.family().transformer_for(request);
}

Settings resolve_settings(const Request& asked, const JobContext& context) {
  Settings settings{asked, config_of<TransformerConfig>(context.model, transformer_part(context.model, asked))};
  Request& request = settings.request;
  refuse_guidance(request, "MiniMax-H3", context.note);
  settings.timeline = resolve_canvas(request, context);
  resolve_sampling(settings, context);
  settings.grid = {settings.timeline.window_latents(), *request.height / kSpaceStride / kPatchSide,
                   *request.width / kSpaceStride / kPatchSide};
  if (element_count(settings.grid) > kMostVideoTokens) {
    throw InputError(message("the video would have ", element_count(settings.grid), " tokens, but can have at most ",
                             kMostVideoTokens, ". Lower {width}, {height} or {frames}"));
  }
  settings.audio_length = settings.timeline.windows[0].audio.count;
  return settings;
}

}  // namespace mutoscope::h3
