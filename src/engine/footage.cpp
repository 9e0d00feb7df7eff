#include "engine/footage.h"

#include <algorithm>
#include <cmath>

#include "engine/images.h"
#include "formats/audio.h"

namespace mutoscope {
namespace {

// A mask that has been through a video codec is only nearly black and white.
constexpr float kMaskTolerance = 1.0F / 16;

void check_combination(const Request& request) {
  const auto is_given = [&](const char* name) { return is_set(setting_named(name), request); };
  if (request.strength && request.init_video.empty()) throw InputError(message("{strength} needs {init_video}"));
  for (const char* name : {"init_video", "control_video", "mask", "prefix_video"}) {
    if (is_given(name) && !request.extend.empty())
      throw InputError(message("{extend} can't go with ", mention(name), ". Run one after the other"));
  }
}

// An unset side is the clip's own, as nearly as the model can make it.
void follow_size(Request& request, const Clip& clip, const std::string& path, const ClipRule& rule,
                 const NoteSink& note) {
  const bool is_free = !request.width && !request.height;
  const int64_t pixels = std::min(clip.width() * clip.height(), rule.most_pixels);
  follow_image(request, Tensor::placeholder({clip.height(), clip.width(), 3}), {.width = pixels, .height = 1},
               rule.size);
  if (!is_free || (request.width == clip.width() && request.height == clip.height())) return;
  const bool is_large = pixels < clip.width() * clip.height();
  note(message(path, " is ", clip.width(), "x", clip.height(), ", and becomes ", request.width.value_or(0), "x",
               request.height.value_or(0),
               is_large ? message(", since the model has learned nothing larger. {width} sets another size")
                        : message(", the nearest size that the model makes")));
}

// The video is as long as the clip, or else as long as the request says, if the clip lasts that long.
void follow_length(Request& request, const Clip& clip, const std::string& path, const Grid& grid,
                   const NoteSink& note) {
  const int64_t needed = std::max(request.frames.value_or(0), grid.first);
  if (clip.frames() < needed) {
    throw InputError(message(path, ": has only ", clip.frames(), " of the video's ", needed, " frames",
                             clip.frames() < grid.first ? message(", the fewest that this model makes")
                                                        : message(". Lower {frames}, or leave it out")));
  }
  const int64_t longest = grid.first + (clip.frames() - grid.first) / grid.step * grid.step;
  if (request.frames && request.frames <= longest) return;
  request.frames = longest;
  if (longest < clip.frames()) {
    note(concat(path, " has ", clip.frames(), " frames, of which the video takes the first ", longest,
                ": this model makes ", grid.first, ", ", grid.first + grid.step, " and so on"));
  }
}

// A ParallelClip shows the frames with the numbers of those that another clip shows.
class ParallelClip final : public Clip {
 public:
  ParallelClip(std::shared_ptr<Clip> own, std::shared_ptr<Clip> leading)
      : own_(std::move(own)), leading_(std::move(leading)) {}

  int64_t width() const override { return own_->width(); }
  int64_t height() const override { return own_->height(); }
  int64_t frames() const override { return leading_->frames(); }
  std::optional<double> own_fps() const override { return own_->own_fps(); }
  Tensor frame(int64_t index) override { return own_->frame(leading_->source_of(index)); }
  void pause() override { own_->pause(); }

 private:
  std::shared_ptr<Clip> own_;
  std::shared_ptr<Clip> leading_;
};

// The result is empty if no clip leads the video.
std::string leading_clip(const Request& request, const JobContext& context) {
  if (!request.init_video.empty()) return request.init_video;
  return request.control_video.empty() && !context.saved ? request.extend : request.control_video;
}

// A clip that is as long as the leading one was made from it frame for frame, whatever rate it was saved at.
std::shared_ptr<Clip> open_beside(const std::string& path, const std::shared_ptr<Clip>& leading, const Request& request,
                                  const JobContext& context) {
  MediaReader& media = context.media;
  const std::shared_ptr<Clip> own = media.open_clip(path, {});
  if (leading && own->frames() == media.open_clip(leading_clip(request, context), {})->frames())
    return std::make_shared<ParallelClip>(own, leading);
  return media.open_clip(path, request.fps);
}

void take_saved_latents(Footage& footage, Request& request, const ClipRule& rule, const JobContext& context) {
  const std::string& path = request.extend;
  footage.saved = context.saved->latents;
  const Tensor& video = footage.saved.video;
  const int64_t width = video.size(3) * rule.space_stride;
  const int64_t height = video.size(2) * rule.space_stride;
  if (request.width.value_or(width) != width || request.height.value_or(height) != height) {
    throw InputError(message(path, ": holds the latents of a ", width, "x", height,
                             " video, which can't be resized. Leave out {width} and {height}"));
  }
  const int64_t units = rule.time.units_of_latents(video.size(1));
  if (width % rule.size.width_unit != 0 || height % rule.size.height_unit != 0 ||
      rule.time.latents_in(units) != video.size(1)) {
    throw InputError(message(path, ": holds latents of the shape ", to_string(video.shape()),
                             ", which this job can't make. Give their video with {extend} instead"));
  }
  std::tie(request.width, request.height) = std::tie(width, height);
  const std::optional<double> fps = context.saved->fps;
  if (rule.has_fixed_rate && fps && fps != request.fps) {
    throw InputError(concat(path, ": was saved at ", *fps, " frames a second, but this model makes ",
                            request.fps.value_or(0), ". Decode it again without --fps"));
  }
  if (rule.time.audio_rate > 0 && !footage.saved.audio) throw InputError(path + ": has no audio latents to go on from");
  if (rule.time.audio_rate > 0 && fps && std::abs(request.fps.value_or(*fps) / *fps - 1) > 1e-6)
    throw InputError(message(path, ": has audio that was made for ", *fps, " frames a second. Leave out {fps}"));
  if (!request.fps && fps) request.fps = checked({.fps = fps}).fps;
  footage.past_latents = video.size(1);
  footage.past_frames = rule.time.frames_in(units);
  footage.past_clip = context.saved->frames;
  if (context.saved->lacks_footage) {
    context.note(path +
                 " has only latents, without the clip or the sound that its video was joined with. To keep those, "
                 "decode it first, and extend that video");
  }
}

// An output that holds latents must stand for the whole video, since it can be decoded and extended in its turn.
void take_past_clip(Footage& footage, const Request& request, const ClipRule& rule) {
  const int64_t frames = footage.past_clip->frames();
  const bool keeps_latents = ascii_lowercase(request.output).ends_with(".safetensors");
  const int64_t units = rule.time.units_of_frames(keeps_latents ? frames : std::min(frames, rule.context_frames));
  footage.past_latents = rule.time.latents_in(units);
  footage.past_frames = rule.time.frames_in(units);
}

void choose_track(Footage& footage, const Request& request, const JobContext& context) {
  footage.track_is_past = request.audio.empty() && footage.past_clip;
  footage.track = !request.audio.empty() ? request.audio : request.init_video;
  if (footage.track_is_past) footage.track = request.extend;
  if (footage.track_is_past && context.saved) {
    footage.saved_sound = context.saved->sound;
    footage.track_rate = context.saved->sample_rate;
  } else if (!footage.track.empty()) {
    footage.track_rate = sample_rate_of(footage.track, context.media.stop());
  }
  if (footage.track_rate > 0) return;
  if (!request.audio.empty())
    throw InputError(request.audio +
                     ": has no audio. Use a file such as a WAV, MP3, M4A or FLAC, or a video with sound");
  footage.track.clear();
}

}  // namespace

std::shared_ptr<Footage> Footage::resolve(Request& request, Request defaults, const ClipRule& rule,
                                          const JobContext& context, const Tensor& image) {
  check_combination(request);
  auto footage = std::make_shared<Footage>();
  footage->fit = fit_of(request);
  SizeRule size = rule.size;
  if (!request.extend.empty()) {
    size.frames.first = size.frames.step;
    defaults.frames = round_up(rule.usual_extension, size.frames.step);
  }

  const std::string leading = leading_clip(request, context);
  if (rule.has_fixed_rate) request.fps = defaults.fps;
  std::shared_ptr<Clip> clip;
  if (context.saved) {
    take_saved_latents(*footage, request, rule, context);
  } else if (!leading.empty()) {
    clip = context.media.open_clip(leading, request.fps);
    if (!request.fps && clip->own_fps()) request.fps = checked({.fps = clip->own_fps()}).fps;
    follow_size(request, *clip, leading, rule, context.note);
    if (request.extend.empty()) follow_length(request, *clip, leading, size.frames, context.note);
  } else if (image) {
    follow_image(request, image, defaults, size);
  }
  resolve_size(request, defaults, size, context.note);

  const auto open = [&](const std::string& path, bool may_be_still) {
    if (path.empty()) return std::shared_ptr<Clip>();
    std::shared_ptr<Clip> own = path == leading ? clip : open_beside(path, clip, request, context);
    const bool is_still = may_be_still && own->frames() == 1;
    if (path != leading && !is_still && own->frames() < request.frames) {
      throw InputError(message(path, ": has only ", own->frames(), " of the video's ", request.frames.value_or(0),
                               " frames. Lower {frames}", may_be_still ? ", or give one image for all of them" : ""));
    }
    note_fit(Tensor::placeholder({own->height(), own->width(), 3}), request, footage->fit, path, context.note);
    return own;
  };
  footage->init = open(request.init_video, false);
  footage->control = open(request.control_video, false);
  footage->mask = open(request.mask, true);
  if (!request.extend.empty() && !context.saved) {
    footage->past_clip = open(request.extend, false);
    take_past_clip(*footage, request, rule);
  }
  choose_track(*footage, request, context);
  // A track may otherwise be first read after all the sampling.
  if (!context.only_to_plan && !footage->track.empty() && !footage->saved_sound) {
    const int64_t frames = footage->first_frame() + footage->past_frames + request.frames.value_or(0);
    check_track(footage->track, static_cast<double>(frames) / request.fps.value_or(1), context.media.stop());
  }
  return footage;
}

std::shared_ptr<Footage> Footage::reopen(const Request& request, int64_t past_frames, const JobContext& context) {
  check_combination(request);
  refuse_mask_without_clip(request);
  auto footage = std::make_shared<Footage>();
  footage->fit = fit_of(request);
  if (!request.init_video.empty()) footage->init = context.media.open_clip(request.init_video, request.fps);
  if (!request.mask.empty()) footage->mask = open_beside(request.mask, footage->init, request, context);
  if (!request.extend.empty())
    footage->past_clip = context.saved ? context.saved->frames : context.media.open_clip(request.extend, request.fps);
  if (footage->past_clip && past_frames == 0)
    throw InputError(message("these latents don't go on from a clip. Leave out {extend}"));
  footage->past_frames = past_frames;
  choose_track(*footage, request, context);
  return footage;
}

std::optional<double> Footage::rate_of(const Request& request, const JobContext& context) {
  if (request.fps) return request.fps;
  if (context.saved) return checked({.fps = context.saved->fps}).fps;
  const std::string leading = leading_clip(request, context);
  return leading.empty() ? std::nullopt : checked({.fps = context.media.open_clip(leading, {})->own_fps()}).fps;
}

void refuse_start_image_with_past(const Request& request) {
  if (!request.init_image.empty() && !request.extend.empty())
    throw InputError(message("{init_image} and {extend} both say how the video starts. Give one"));
}

void refuse_mask_without_clip(const Request& request) {
  if (!request.mask.empty() && request.init_video.empty())
    throw InputError(message("{mask} needs {init_video}, the clip that it is to keep a part of"));
}

// The last frame is kept, since a still image would otherwise be read and resized for every frame of the video.
FrameSource Footage::frames_of(const std::shared_ptr<Clip>& clip, int64_t width, int64_t height, int64_t first) const {
  // A video may not take all of its clip, whose decoder would then wait in memory.
  const std::shared_ptr<Clip> pausing(clip.get(), [clip](Clip* /*same*/) { clip->pause(); });
  return
      [clip = pausing, width, height, first, fit = fit, held = int64_t{-1}, frame = Tensor()](int64_t index) mutable {
        const int64_t wanted = std::clamp<int64_t>(first + index, 0, clip->frames() - 1);
        if (wanted != held) frame = resized(clip->frame(wanted), width, height, Filter::lanczos, fit);
        held = wanted;
        return frame;
      };
}

FrameSource Footage::mask_at(int64_t width, int64_t height) const {
  return [frames = frames_of(mask, width, height)](int64_t index) {
    Tensor red = convert(frames(index).select(2, 0), DType::f32);
    for (float& value : red.floats()) {
      value = (value + 1) / 2;
      if (value < kMaskTolerance || value > 1 - kMaskTolerance) value = std::round(value);
    }
    return red;
  };
}

}  // namespace mutoscope
