#include "families/ltx2/sources.h"

#include <algorithm>

#include "engine/images.h"
#include "families/ltx2/covering.h"
#include "families/ltx2/encoding.h"
#include "families/ltx2/settings.h"
#include "formats/audio.h"
#include "formats/disk_tensor.h"
#include "formats/h264_round_trip.h"

namespace mutoscope::ltx2 {
namespace {

// The model has seen only frames of compressed videos, and tends to leave a pristine image standing still.
Tensor compressed(const Tensor& image, const std::string& path, int64_t crf, const std::stop_token& stop) {
  if (crf == 0) return image;
  try {
    return through_h264(image, crf, stop);
  } catch (const RunError& error) {
    throw InputError(message(path, ": can't be compressed as the model expects: ", error.what(),
                             ". Name a full build of ffmpeg in MUTOSCOPE_FFMPEG, or give {image_crf} 0"));
  }
}

// Footage is a picture or a clip at its own size.
struct Footage {
  static Footage of(const Tensor& picture) {
    return {picture, 1, [picture](int64_t /*index*/) { return picture; }};
  }

  static Footage of(const std::shared_ptr<Clip>& clip) {
    return {Tensor::placeholder({clip->height(), clip->width(), 3}), clip->frames(),
            [clip](int64_t index) { return clip->frame(index); }, clip};
  }

  Tensor like;  // The file's frames have this tensor's shape.
  int64_t count;
  FrameSource frames;
  std::shared_ptr<Clip> clip;
};

class SourceReader {
 public:
  SourceReader(Settings& settings, const JobContext& context)
      : settings_(settings), request_(settings.request), context_(context), fit_(fit_of(request_)) {
    // Diffusers' condition pipeline never stretches, and with an end image --fit stretch does what diffusers does.
    if (fit_ == Fit::stretch && !request_.end_image.empty() && request_.keyframes.empty() &&
        request_.ref_videos.empty())
      fit_ = Fit::crop;
  }

  void add_image(const std::string& path, int64_t frame) {
    add_keyframe({frame, path}, picture(context_.media.image(path), path));
  }

  void add_keyframe(const Keyframe& keyframe) {
    const Footage clip = Footage::of(context_.media.open_clip(keyframe.path, request_.fps));
    if (clip.count > 1) return add_keyframe(keyframe, clip);
    add_keyframe(keyframe, picture(context_.only_to_plan ? clip.like : clip.frames(0), keyframe.path));
  }

  // Upstream's second stage has no references.
  void add_reference(const std::string& path, double strength, int64_t downscale) {
    const Footage clip = Footage::of(context_.media.open_clip(path, request_.fps));
    note_fit(clip.like, request_, fit_, path, context_.note);
    const int64_t frames = frames_to_use(clip, *request_.frames);
    if (frames < *request_.frames && clip.count > 1)
      context_.note(concat(path, " guides only the first ", frames, " of the video's ", *request_.frames, " frames"));
    add({.kind = Condition::Kind::reference, .strength = static_cast<float>(strength), .downscale = downscale}, clip,
        frames, settings_.stages[0]);
  }

 private:
  int64_t time_stride() const { return settings_.transformer.strides[0]; }

  // The result is the longest run that the VAE takes whole.
  int64_t frames_to_use(const Footage& footage, int64_t room) const {
    return (std::min(footage.count, room) - 1) / time_stride() * time_stride() + 1;
  }

  Footage picture(const Tensor& image, const std::string& path) {
    request_.image_crf = request_.image_crf.value_or(trained_crf(settings_.transformer.is_2_5()));
    Footage footage = Footage::of(compressed(image, path, *request_.image_crf, context_.media.stop()));
    footage.like = image;  // Compression cuts off an odd row or column.
    return footage;
  }

  void add_keyframe(const Keyframe& keyframe, const Footage& footage) {
    note_fit(footage.like, request_, fit_, keyframe.path, context_.note);
    const int64_t frames = frames_to_use(footage, *request_.frames - keyframe.frame);
    if (frames < footage.count)
      context_.note(concat(keyframe.path, " is cut to the first ", frames, " of its ", footage.count, " frames"));
    for (Stage& stage : settings_.stages) {
      if (!stage.keeps_first_frame)
        add({.frame = keyframe.frame, .strength = static_cast<float>(keyframe.strength)}, footage, frames, stage);
    }
  }

  // Diffusers' condition pipelines resize keyframes with torch. References, and -i alone, go through Pillow.
  void add(Condition condition, const Footage& footage, int64_t frames, Stage& stage) const {
    const Shape latents{settings_.channels, (frames - 1) / time_stride() + 1, stage.grid[1] / condition.downscale,
                        stage.grid[2] / condition.downscale};
    condition.latents = Tensor::placeholder(latents);
    const bool is_keyframe = condition.kind == Condition::Kind::keyframe;
    const int64_t stride = settings_.transformer.strides[1];
    FrameSource sized = [own = footage.frames, width = latents[3] * stride, height = latents[2] * stride, fit = fit_,
                         covers = is_keyframe && settings_.runs_as_condition_pipeline() &&
                                  fit_ == Fit::crop](int64_t index) {
      return covers ? covering(own(index), width, height) : resized(own(index), width, height, Filter::bilinear, fit);
    };
    // A picture may be much larger than the video, so only the resized one is kept.
    if (footage.count == 1 && is_keyframe) sized = Footage::of(sized(0)).frames;
    stage.sources.push_back(
        {std::move(condition), std::move(sized), footage.clip,
         std::make_shared<TiledCodec>(make_encoder(context_.model, latents), TiledCodec::Direction::encode)});
  }

  Settings& settings_;
  Request& request_;
  const JobContext& context_;
  Fit fit_;
};

void check_keyframes(const Request& request) {
  int64_t at_start = request.init_image.empty() ? 0 : 1;
  for (const Keyframe& keyframe : request.keyframes) {
    if (keyframe.frame >= *request.frames) {
      throw InputError(message(keyframe.path, ": is at frame ", keyframe.frame, ", but the video's frames are 0 to ",
                               *request.frames - 1, ". Move it, or raise {frames}"));
    }
    if (keyframe.frame == 0 && ++at_start > 1) {
      throw InputError(
          message(keyframe.path, ": is at frame 0, which ",
                  request.init_image.empty() ? message("another of the {keyframes}") : message("{init_image}"),
                  " already gives. Leave one of them out"));
    }
  }
}

Tensor read_sound(const Settings& settings, const JobContext& context) {
  const std::string& path = settings.request.audio;
  const int64_t count = settings.audio[1] * AudioEncoderConfig::kSamplesPerToken;
  Tensor samples;
  if (!context.only_to_plan) {
    samples = read_track(path, AudioEncoderConfig::kSampleRate, count, "", context.media.stop());
  } else if (sample_rate_of(path, context.media.stop()) > 0) {
    samples = Tensor::placeholder({2, count});
  }
  if (!samples)
    throw InputError(message(path, ": has no sound. Give {audio} a sound file, or a video with a sound track"));
  return samples;
}

// A clip's latents wait on disk, since they grow with the video's length.
Tensor encoded(const Source& source, Networks& networks, const std::string& output) {
  const Shape& shape = source.condition.latents.shape();
  Tensor latents = shape[1] == 1 ? Tensor::empty(shape) : disk_tensor(shape, output);
  int64_t done = 0;
  source.encoder->run(networks, source.frames, output, Planner::ignore, [&](const Tensor& latent) {
    check_encoded(latent);
    copy_elements(latent, latents.select(1, done++));
    drop_pages(latents);
  });
  if (source.clip) source.clip->pause();
  return latents;
}

}  // namespace

std::string leading_file(const Request& request) {
  if (!request.init_image.empty()) return request.init_image;
  if (!request.keyframes.empty()) return request.keyframes[0].path;
  if (!request.end_image.empty()) return request.end_image;
  return request.ref_videos.empty() ? "" : request.ref_videos[0];
}

void read_sources(Settings& settings, int64_t downscale, const JobContext& context) {
  Request& request = settings.request;
  const int64_t stride = settings.transformer.strides[0];
  if (!request.end_image.empty() && request.frames == 1)
    throw InputError(message("{end_image} needs {frames} of ", stride + 1, " or more"));
  if (request.image_crf && request.init_image.empty() && request.end_image.empty() && request.keyframes.empty())
    throw InputError(message("{image_crf} needs {init_image}, {end_image} or {keyframes}"));
  if (request.ref_video_strengths.size() > request.ref_videos.size())
    throw InputError(message("{ref_video_strengths} has more entries than {ref_videos}"));
  check_keyframes(request);

  SourceReader reader(settings, context);
  if (!request.init_image.empty()) reader.add_image(request.init_image, 0);
  for (const Keyframe& keyframe : request.keyframes) reader.add_keyframe(keyframe);
  // The end image stands at the start of the last latent frame.
  if (!request.end_image.empty()) reader.add_image(request.end_image, *request.frames - stride);
  for (size_t i = 0; i < request.ref_videos.size(); ++i)
    reader.add_reference(request.ref_videos[i],
                         i < request.ref_video_strengths.size() ? request.ref_video_strengths[i] : 1, downscale);
  if (!request.audio.empty()) settings.samples = read_sound(settings, context);
}

Conditions placeholders_for(const Settings& settings, size_t stage) {
  const Stage& own = settings.stages[stage];
  Conditions conditions;
  for (const Source& source : own.sources) conditions.video.push_back(source.condition);
  if (settings.samples) conditions.audio = Tensor::placeholder(settings.audio);
  return conditions;
}

int64_t plan_sources(const Settings& settings, Planner& planner, int64_t host_bytes) {
  for (const Stage& stage : settings.stages) {
    for (const Source& source : stage.sources) {
      const VideoCodec::Layout& layout = source.encoder->layout();
      if (layout.latents[1] == 1) host_bytes += f32_bytes(layout.pixels) + f32_bytes(layout.latents);
    }
  }
  for (const Stage& stage : settings.stages) {
    // The host also holds the frame that is being read, and its patches.
    for (const Source& source : stage.sources)
      source.encoder->plan(planner, host_bytes + 2 * f32_bytes(source.encoder->layout().pixels));
  }
  if (settings.samples) host_bytes += plan_audio_encoding(planner, settings.samples.size(1), host_bytes).bytes();
  return host_bytes;
}

std::vector<Conditions> encode_sources(const Settings& settings, Networks& networks, const Hooks& hooks) {
  std::vector<Conditions> all(settings.stages.size());
  // Every source shares the one network, which is loaded once.
  const std::vector<Source>& first = settings.stages[0].sources;
  if (!first.empty()) hooks.load(first[0].encoder->network(networks));
  for (size_t stage = 0; stage < all.size(); ++stage) {
    for (const Source& source : settings.stages[stage].sources)
      all[stage].video.emplace_back(source.condition).latents = encoded(source, networks, settings.request.output);
  }
  if (!first.empty()) release_encoder(first[0].encoder->network(networks));
  if (!settings.samples) return all;
  const Tensor audio = encode_audio(networks, settings.samples);
  for (Conditions& conditions : all) conditions.audio = audio;
  return all;
}

}  // namespace mutoscope::ltx2
