#include "families/ltx2/settings.h"

#include <algorithm>
#include <cmath>

#include "engine/images.h"
#include "families/ltx2/in_context.h"
#include "families/ltx2/token_layout.h"
#include "formats/paths.h"
#include "model_files/component.h"

namespace mutoscope::ltx2 {
namespace {

constexpr int64_t kStgBlock = 28;
constexpr int64_t kMostUnits = 1024;
constexpr int64_t kLongestAudio = 100'000;  // This many audio tokens last over an hour.

// `path` is the upsampler's file, its folder, or the repository that holds that folder.
Checkpoint open_upsampler(const std::string& path) {
  if (!is_folder(path)) return open_checkpoint(File::open(path));
  const Folder folder(path);
  return open_checkpoint(folder.has_folder("latent_upsampler") ? folder / "latent_upsampler" : folder);
}

// Without the audio VAE's config, a token is assumed to have the published model's 16 bins, if 16 divides its channels.
Shape audio_shape_of(const ModelFolder& model, const Settings& settings) {
  const int64_t length = settings.timeline.windows[0].audio.count;
  if (length > kLongestAudio)
    throw InputError(message("the video would last for hours. Raise {fps}, or lower {frames}"));
  const int64_t channels = settings.transformer.streams[kAudio].channels;
  int64_t bins = channels % 16 == 0 ? 16 : 1;
  if (settings.request.decode || settings.follows_sound() || settings.timeline.has_clip() || model.has("audio_vae")) {
    const AudioVaeConfig vae = AudioVaeConfig::read(model.config("audio_vae"));
    bins = vae.mel_bins / AudioVaeConfig::kStride;
    model.require_fit(vae.channels * bins == channels, "transformer and audio_vae",
                      concat("they have ", channels, " and ", vae.channels * bins, " latent channels"));
  }
  return {channels / bins, length, bins};
}

Schedule first_schedule(Settings& settings, const Request& defaults, int64_t tokens, const NoteSink& note) {
  Request& request = settings.request;
  SchedulerConfig& scheduler = settings.scheduler;
  if (scheduler.growth) {
    scheduler.shift = std::clamp(scheduler.growth->shift_at(tokens), 0.01, 1e30);
  } else if (request.sigmas.empty() && !request.flow_shift && !request.scheduler &&
             either(request.steps, defaults.steps) == defaults.steps) {
    request.sigmas.assign(kDistilledSigmas.begin(), kDistilledSigmas.end());
  } else if (request.sigmas.empty()) {
    note(
        message("the distilled model was trained for its own 8 noise levels, which {steps}, {scheduler} and "
                "{flow_shift} replace. "
                "For fewer steps, give some of them as {sigmas}, such as 1,0.975,0.725,0.421875"));
  }
  resolve_sampler(request, scheduler, note);
  Schedule schedule =
      resolve_schedule(request, scheduler, either(request.steps, defaults.steps), Schedule::stretched, note);
  request.steps = schedule.steps();
  return resolve_strength(request, schedule);
}

// The model has learned clips of up to 20 seconds, and a window sees the second before it.
Timeline resolve_timeline(Settings& settings, const Request& defaults, int64_t size_unit, const JobContext& context) {
  constexpr double kTrainedSeconds = 20;
  Request& request = settings.request;
  const TransformerConfig& config = settings.transformer;
  refuse_start_image_with_past(request);
  refuse_mask_without_clip(request);
  if (!request.extend.empty() && !request.ref_videos.empty())
    throw InputError(message("{extend} can't go with {ref_videos}, which guides a video from its start"));
  const double audio_rate =
      static_cast<double>(config.sample_rate) / static_cast<double>(config.hop * config.mel_stride);
  const ClipRule rule{.size = {size_unit, size_unit, kMostUnits, {1, config.strides[0], kMostUnits}},
                      .time = {.unit_frames = config.strides[0], .audio_rate = audio_rate},
                      .space_stride = config.strides[1],
                      .most_pixels = int64_t{1920} * 1088};
  Tensor image;
  if (const std::string path = leading_file(request); !path.empty()) {
    const auto [width, height] = context.media.size_of(path);
    image = Tensor::placeholder({height, width, 3});
  }
  const double fps = Footage::rate_of(request, context).value_or(kDefaultFps);
  const WindowRule windows{std::max<int64_t>(std::llround(kTrainedSeconds * fps) + 1, *defaults.frames),
                           std::max<int64_t>(std::llround(fps), config.strides[0]) + 1};
  return Timeline::resolve(request, defaults, rule, windows, context, image);
}

void resolve_guidance(Settings& settings, const Request& defaults, Stage& stage) {
  Request& request = settings.request;
  const int64_t layers = settings.transformer.layers;
  const auto scale = [&](std::optional<double> Request::* field) {
    return *(request.*field = either(request.*field, defaults.*field));
  };
  for (const int64_t block : request.stg_blocks) within<int64_t>("one of {stg_blocks}", block, 0, layers - 1);
  if (request.stg_blocks.empty() && layers <= kStgBlock) {
    if (request.stg_scale > 0)
      throw InputError(message("{stg_scale} needs {stg_blocks}, from 0 to ", layers - 1, " for this model"));
    request.stg_scale = 0;
  }
  // A given sound takes no guidance, and upstream's passes then change only the video's side of the transformer.
  const bool spares_audio = settings.follows_sound();
  if (spares_audio && request.audio_cfg_scale > 1)
    throw InputError(message("{audio_cfg_scale} has nothing to guide, since the sound is given. Leave it out"));
  if (spares_audio) request.audio_cfg_scale = 1;
  const double video = scale(&Request::cfg_scale);
  const double audio = scale(&Request::audio_cfg_scale);
  const double bypass = scale(&Request::stg_scale);
  const double modality = scale(&Request::modality_scale);
  stage.guidance.rescale = scale(&Request::guidance_rescale);
  if (bypass > 0 && request.stg_blocks.empty()) request.stg_blocks = {kStgBlock};

  const auto add = [&](Pass pass, std::vector<double> weights) {
    pass.spares_audio = spares_audio;
    stage.passes.push_back(std::move(pass));
    stage.guidance.weights.push_back(std::move(weights));
  };
  if (video > 1 || audio > 1) add({.prompt = 1}, {video - 1, audio - 1});
  if (bypass > 0) add({.bypassed = {request.stg_blocks.begin(), request.stg_blocks.end()}}, {bypass, bypass});
  if (modality > 1) add({.isolated = true}, {modality - 1, modality - 1});
}

}  // namespace

// LTX-2.5's second stage has too few steps to remove the fresh noise that euler_a adds, so upstream takes plain steps.
SchedulerConfig Settings::scheduler_of(const Stage& stage) const {
  SchedulerConfig own = scheduler;
  if (transformer.is_2_5() && &stage != stages.data() && own.sampler == "euler_a") own.sampler = "euler";
  return own;
}

Settings resolve_settings(const Request& asked, const JobContext& context) {
  const ModelFolder& model = context.model;
  const NoteSink& note = context.note;
  const bool two_stages = !asked.upsampler.empty();
  if (!two_stages && !asked.stage_two_sigmas.empty()) throw InputError(message("{stage_two_sigmas} needs {upsampler}"));
  Settings settings{.request = asked,
                    .transformer = TransformerConfig::read(model.config("transformer")),
                    .scheduler = SchedulerConfig::read(model.scheduler())};
  Request& request = settings.request;
  const Request defaults = defaults_for(!settings.scheduler.growth, asked);
  const Shape& strides = settings.transformer.strides;
  const int64_t downscale = reference_downscale(request, context.loras, note);
  // The first stage's references must be whole tokens too.
  const int64_t first_stride = strides[1] * (two_stages ? 2 : 1);
  settings.timeline = resolve_timeline(settings, defaults, first_stride * downscale, context);
  settings.reuse = resolve_reuse(request, kWholeClipReuse).value_or(ReuseRule());
  settings.channels = settings.transformer.streams[kVideo].channels;
  settings.audio = audio_shape_of(model, settings);

  const Shape grid{settings.timeline.window_latents(), *request.height / first_stride, *request.width / first_stride};
  settings.stages.push_back({.grid = grid});
  // Diffusers' image-to-video pipeline keeps the upsampled first frame. All other pipelines encode their pictures anew.
  const bool only_starts =
      !request.init_image.empty() && !settings.runs_as_condition_pipeline() && request.audio.empty();
  if (two_stages)
    settings.stages.push_back({.grid = {grid[0], 2 * grid[1], 2 * grid[2]}, .keeps_first_frame = only_starts});
  read_sources(settings, downscale, context);

  Stage& first = settings.stages[0];
  const TokenLayout layout(settings.video_of(first), settings.audio,
                           {conditions_in(settings.timeline.windows[0], placeholders_for(first), strides[0])});
  first.schedule = first_schedule(settings, defaults, layout.tokens().count(), note);
  resolve_guidance(settings, defaults, first);
  if (two_stages) {
    if (request.stage_two_sigmas.empty())
      request.stage_two_sigmas.assign(kDistilledSigmas.end() - 3, kDistilledSigmas.end());
    settings.stages[1].schedule = given_schedule("stage_two_sigmas", request.stage_two_sigmas, settings.scheduler);
    settings.upsampler = open_upsampler(request.upsampler);
    if (const auto contents = parts::Contents::of(*settings.upsampler, model.families()); !contents.components.empty())
      contents.refuse(message("{upsampler} needs LTX's latent upsampler"));
  }
  return settings;
}

}  // namespace mutoscope::ltx2
