#include "families/wan/settings.h"

#include <algorithm>

#include "engine/images.h"
#include "engine/resolving.h"
#include "families/wan/defaults.h"

namespace mutoscope::wan {
namespace {

// The defaults are Self-Forcing's.
KvWindow resolve_window(Request& request, const Variant& variant) {
  constexpr int64_t kMost = 100'000;
  const Json own = variant.own_defaults()["causal"];
  const auto chosen = [&own](const std::optional<int64_t>& given, const char* key, int64_t usual) {
    return given.value_or(own[key] ? own[key].integer(0, kMost) : usual);
  };
  const auto chunk = within<int64_t>("{chunk_frames}", chosen(request.chunk_frames, "chunk_frames", 3), 1, 1024);
  const int64_t sink = chosen(request.kv_sink, "kv_sink", 0);
  const int64_t frames = chosen(request.kv_window, "kv_window", 21);
  if (frames < sink + chunk) {
    throw InputError(message("{kv_window} ", frames, " can't hold a {kv_sink} of ", sink, " and a chunk of ", chunk,
                             ". The smallest window that can is ", sink + chunk,
                             frames >= chunk ? concat(", and the largest sink for this one is ", frames - chunk) : ""));
  }
  const std::string positions = request.kv_positions.value_or("absolute");
  std::tie(request.chunk_frames, request.kv_sink, request.kv_positions) = std::tie(chunk, sink, positions);
  request.kv_window = within<int64_t>("{kv_window}", frames, 1, 2 * kMost);
  return {chunk, frames, sink, positions == "window"};
}

void check_images(const Request& request, const Variant& variant) {
  const auto refuse_if = [&variant](bool wrong, const Message& cause) {
    if (wrong) throw InputError(message(variant.model().folder().path(), ": ", cause));
  };
  const bool starts = !request.init_image.empty();
  const bool ends = !request.end_image.empty();
  if (variant.is_vace()) {
    refuse_if(request.causal, message("is a VACE model, and {causal} drives a text-to-video one"));
    refuse_if(ends, message("is a VACE model, and can't end on an image. Leave out {end_image}, or make it the last "
                            "frame of {control_video} and keep that frame with {mask}"));
    if (!request.mask.empty() && request.control_video.empty() && request.init_video.empty())
      throw InputError(message("{mask} says which parts of a clip to keep. Give that clip with {control_video}"));
    return;
  }
  refuse_settings({"control_video", "vace_strength"}, request, "a VACE model", variant.model());
  refuse_mask_without_clip(request);
  refuse_start_image_with_past(request);
  refuse_settings({"ref_images"}, request, "a VACE model or MiniMax-H3", variant.model());
  if (request.causal) {
    refuse_if(variant.is_i2v(), message("is an image-to-video model, and {causal} drives a text-to-video one"));
    refuse_if(
        starts || ends,
        message("a causal Wan takes no image. Leave out {init_image} and {end_image}, or use an I2V or TI2V model"));
    refuse_settings({"init_video", "window_frames", "window_overlap"}, request, "a model that makes whole clips",
                    variant.model());
    return;
  }
  // Wan 2.1 I2V takes the CLIP features of only one image.
  const bool can_end =
      variant.is_flf2v() || (variant.is_i2v() && variant.transformer(Expert::high_noise).image_width == 0);
  refuse_if(starts && !variant.is_i2v() && !variant.is_ti2v(),
            message("is a text-to-video model, and can't start from an image. Leave out {init_image}, or use an I2V "
                    "or TI2V model"));
  refuse_if(ends && !can_end,
            message("can't end on an image. Leave out {end_image}, or use Wan 2.1 FLF2V or Wan 2.2 I2V-A14B"));
  const bool has_first_frame = starts || !request.init_video.empty() || !request.extend.empty();
  refuse_if(variant.is_flf2v() && !(has_first_frame && ends),
            message("is an FLF2V model, which goes from one image to another. Give both {init_image} and {end_image}"));
  refuse_if(
      variant.is_i2v() && !has_first_frame,
      message(
          "is an image-to-video model. Give it an image to start from with {init_image}, or use a T2V or TI2V model"));
}

void read_images(const Variant& variant, MediaReader& media, Settings& settings) {
  Request& request = settings.request;
  std::vector<Tensor>& images = variant.is_vace() ? settings.references : settings.images;
  for (const std::string& path : {request.init_image, request.end_image}) {
    if (!path.empty()) images.push_back(media.image(path));
  }
  if (!variant.is_vace()) return;
  const int64_t most = variant.transformer(Expert::high_noise).most_positions - 2;
  settings.reference_frames = within<int64_t>(message("the number of {ref_images}"),
                                              std::ssize(request.ref_images) + std::ssize(images), 0, most);
  for (const std::string& path : request.ref_images) images.push_back(media.image(path));
  request.vace_strength = request.vace_strength.value_or(1);
}

// If the model has no VAE, the usual strides are assumed.
void resolve_latents(const Variant& variant, const Request& defaults, const JobContext& context, Settings& settings) {
  const TransformerConfig config = variant.transformer(Expert::high_noise);
  const bool has_vae = variant.model().has("vae");
  const int64_t usual_space = variant.is_5b() ? 16 : 8;
  const int64_t space = settings.space_stride = has_vae ? variant.vae().space_stride() : usual_space;
  const int64_t time = has_vae ? variant.vae().time_stride() : 4;
  Request& request = settings.request;
  read_images(variant, context.media, settings);
  const Tensor image = settings.images.empty() ? Tensor() : settings.images[0];
  ClipRule rule{.size = {space * config.patch[2],
                         space * config.patch[1],
                         config.most_positions,
                         {1, time, config.most_positions - settings.reference_frames}},
                .time = {.unit_frames = time},
                .space_stride = space,
                .most_pixels = variant.own_defaults() ? *defaults.width * *defaults.height : int64_t{1280} * 720};
  int64_t latent_frames = 0;
  if (request.causal) {
    const KvWindow& window = settings.window.emplace(resolve_window(request, variant));
    const int64_t step = window.chunk_frames * time;
    rule.size.frames = {step - time + 1, step, kMostFrames / step};
    rule.usual_extension = *defaults.frames;
    rule.context_frames = rule.time.frames_in(window.frames);
    settings.timeline = {Footage::resolve(request, defaults, rule, context), rule.time};
    latent_frames = settings.timeline.footage->past_latents + ceil_div(*request.frames, time);
  } else {
    // The overlap is a sixth of the window, with at least two latent frames to show the motion.
    const WindowRule windows{*defaults.frames, std::max(*defaults.frames / 6, time + 1)};
    settings.timeline = Timeline::resolve(request, defaults, rule, windows, context, image);
    latent_frames = settings.timeline.window_latents();
  }
  if (variant.is_i2v() && request.init_image.empty())
    settings.images.insert(settings.images.begin(), Tensor::placeholder({*request.height, *request.width, 3}));
  if (!request.end_image.empty() && request.frames == 1)
    throw InputError(message("{end_image} needs a frame of its own. Raise {frames} to ", time + 1, " or more"));
  if (const int64_t upscale = has_vae ? variant.vae().upscale : 1; upscale > 1 && request.decode)
    context.note(concat("this VAE enlarges the video, to ", *request.width * upscale, "x", *request.height * upscale));
  settings.latents = {config.channels, latent_frames, *request.height / space, *request.width / space};
}

void resolve_steps(const Variant& variant, const Request& defaults, const NoteSink& note, Settings& settings) {
  const Json scheduler = variant.model().scheduler();
  scheduler["use_dynamic_shifting"].require(false);
  if (scheduler["shift_terminal"].number_or(0) != 0)
    scheduler["shift_terminal"].refuse("is not supported. Set it to null");
  Request& request = settings.request;
  settings.scheduler = SchedulerConfig::read(scheduler);
  if (!variant.model().states_scheduler()) settings.scheduler.shift = upstream_shift(variant, request);
  const std::string_view own_sampler = settings.scheduler.sampler;
  resolve_sampler(request, settings.scheduler, note);
  if (request.sigmas.empty())
    within("{flow_shift}", request.flow_shift.value_or(settings.scheduler.shift), 0.01, 1000.0);
  // A folder's own sampler keeps diffusers' levels, and so does UniPC.
  const bool keeps_levels = request.sampling_method == own_sampler || request.sampling_method == "unipc";
  const int64_t steps =
      request.steps ? *request.steps + request.high_noise_steps.value_or(0) : defaults.steps.value_or(0);
  settings.schedule =
      resolve_schedule(request, settings.scheduler, steps, keeps_levels ? Schedule::spaced : Schedule::simple, note);
}

// The noise levels are evenly spaced from 1, then shifted. Each step predicts the clean chunk, which gets fresh noise
// for the next step.
void resolve_causal_steps(int64_t usual_steps, const NoteSink& note, Settings& settings) {
  Request& request = settings.request;
  for (const char* name : {"sampling_method", "scheduler", "eta"}) {
    if (is_set(setting_named(name), request))
      throw InputError(message("{causal} has its own way to sample. Leave out ", mention(name)));
  }
  settings.scheduler = {.sampler = "lcm", .shift = 5};
  settings.schedule =
      resolve_schedule(request, settings.scheduler, request.steps.value_or(usual_steps), Schedule::stretched, note);
  request.steps = settings.schedule.steps();
}

Settings causal_settings(const Variant& variant, const JobContext& context, Settings settings) {
  const NoteSink& note = context.note;
  Request& request = settings.request;
  if (variant.has_two_experts())
    throw InputError(message(variant.model().folder().path(), ": has two experts, and {causal} drives a model of one"));
  resolve_latents(variant, defaults_of(variant), context, settings);
  const Json own = variant.own_defaults();
  resolve_causal_steps(own["causal"] ? own["steps"].dimension() : 4, note, settings);
  refuse_guidance(request, "a causal Wan", note);
  settings.cfg_scale = 1;
  sort_prompt_changes(request);
  settings.reuse =
      resolve_reuse(request, {.threshold = kWholeClipReuse.threshold, .warmup = 1, .repeats_clean_sample = true})
          .value_or(ReuseRule());
  return settings;
}

// The schedule has lost its first `skipped` steps.
void resolve_experts(const Request& defaults, int64_t skipped, Settings& settings) {
  Request& request = settings.request;
  if (request.high_noise_steps) {
    if (request.moe_boundary)
      throw InputError(message("{high_noise_steps} and {moe_boundary} both say where the experts change. Give one"));
    settings.high_noise_steps = std::max<int64_t>(
        within<int64_t>("{high_noise_steps}", *request.high_noise_steps, 0, skipped + settings.schedule.steps()) -
            skipped,
        0);
  } else {
    const double boundary = within("{moe_boundary}", either(request.moe_boundary, defaults.moe_boundary), 0.0, 1.0);
    request.moe_boundary = boundary;
    const auto threshold = static_cast<float>(boundary * static_cast<double>(settings.scheduler.training_steps));
    settings.high_noise_steps =
        std::ranges::count_if(settings.schedule.timesteps, [=](float t) { return t >= threshold; });
  }
  const double usual_scale = either(request.cfg_scale, defaults.high_noise_cfg_scale);
  request.high_noise_cfg_scale = settings.high_noise_cfg_scale = request.high_noise_cfg_scale.value_or(usual_scale);
}

}  // namespace

std::vector<Expert> Variant::experts() const {
  if (has_two_experts()) return {Expert::high_noise, Expert::low_noise};
  return {Expert::low_noise};
}

bool Variant::is_5b() const {
  return is_ti2v() || (model_.has("transformer") && model_.config("transformer")["out_channels"].number_or(0) == 48);
}

bool Variant::has_the_shape_of_an_expert() const {
  const TransformerConfig config = transformer(Expert::low_noise);
  return !is_5b() && config.image_width == 0 && config.width() != kWidthOfSmallest;
}

std::string Variant::transformer_name(Expert expert) const {
  return has_two_experts() && expert == Expert::low_noise ? "transformer_2" : "transformer";
}

Settings resolve_settings(const Request& request, const Variant& variant, const JobContext& context) {
  Settings settings{.request = request};
  settings.request.causal = request.causal || variant.own_defaults()["causal"];
  check_images(settings.request, variant);
  if (!variant.has_two_experts())
    refuse_settings({"high_noise_steps", "moe_boundary", "high_noise_cfg_scale"}, request, "a model with two experts",
                    variant.model());
  if (settings.request.causal) return causal_settings(variant, context, std::move(settings));
  refuse_settings({"chunk_frames", "kv_window", "kv_sink", "kv_positions"}, request,
                  message("a model that runs chunk by chunk, such as a Wan with {causal}"), variant.model());
  const Request defaults = defaults_of(variant);
  settings.reuse = resolve_reuse(settings.request, kWholeClipReuse).value_or(ReuseRule());
  resolve_latents(variant, defaults, context, settings);
  resolve_steps(variant, defaults, context.note, settings);
  const int64_t steps = settings.schedule.steps();
  settings.schedule = resolve_strength(settings.request, settings.schedule);
  settings.cfg_scale = within("{cfg_scale}", either(request.cfg_scale, defaults.cfg_scale), 0.0, 1e30);
  if (variant.has_two_experts()) resolve_experts(defaults, steps - settings.schedule.steps(), settings);
  settings.request.steps = steps - request.high_noise_steps.value_or(0);
  settings.request.cfg_scale = settings.cfg_scale;
  return settings;
}

}  // namespace mutoscope::wan
