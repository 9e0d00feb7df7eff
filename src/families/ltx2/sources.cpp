#include "families/ltx2/sources.h"

#include <algorithm>

#include "engine/encoded_clip.h"
#include "engine/images.h"
#include "families/ltx2/encoding.h"
#include "families/ltx2/settings.h"
#include "formats/bilinear.h"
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

// OwnFrames are those of a picture or a clip at its own size.
struct OwnFrames {
  static OwnFrames of(const Tensor& picture) {
    return {picture, 1, [picture](int64_t /*index*/) { return picture; }};
  }

  static OwnFrames of(const std::shared_ptr<Clip>& clip) {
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
    const OwnFrames clip = OwnFrames::of(context_.media.open_clip(keyframe.path, request_.fps));
    if (clip.count > 1) return add_keyframe(keyframe, clip);
    add_keyframe(keyframe, picture(context_.only_to_plan ? clip.like : clip.frames(0), keyframe.path));
  }

  // Upstream's second stage has no references.
  void add_reference(const std::string& path, double strength, int64_t downscale) {
    const OwnFrames clip = OwnFrames::of(context_.media.open_clip(path, request_.fps));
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
  int64_t frames_to_use(const OwnFrames& own, int64_t room) const {
    return (std::min(own.count, room) - 1) / time_stride() * time_stride() + 1;
  }

  OwnFrames picture(const Tensor& image, const std::string& path) {
    request_.image_crf = request_.image_crf.value_or(trained_crf(settings_.transformer.is_2_5()));
    OwnFrames own = OwnFrames::of(compressed(image, path, *request_.image_crf, context_.media.stop()));
    own.like = image;  // Compression cuts off an odd row or column.
    return own;
  }

  void add_keyframe(const Keyframe& keyframe, const OwnFrames& own) {
    note_fit(own.like, request_, fit_, keyframe.path, context_.note);
    const int64_t frames = frames_to_use(own, settings_.timeline.output_frames() - keyframe.frame);
    if (frames < own.count)
      context_.note(concat(keyframe.path, " is cut to the first ", frames, " of its ", own.count, " frames"));
    for (Stage& stage : settings_.stages) {
      if (!stage.keeps_first_frame)
        add({.frame = keyframe.frame, .strength = static_cast<float>(keyframe.strength)}, own, frames, stage);
    }
  }

  // Diffusers' condition pipelines resize keyframes with torch. References, and -i alone, go through Pillow.
  void add(Condition condition, const OwnFrames& own, int64_t frames, Stage& stage) const {
    const Shape latents{settings_.channels, (frames - 1) / time_stride() + 1, stage.grid[1] / condition.downscale,
                        stage.grid[2] / condition.downscale};
    condition.latents = Tensor::placeholder(latents);
    const bool is_keyframe = condition.kind == Condition::Kind::keyframe;
    const int64_t stride = settings_.transformer.strides[1];
    FrameSource sized = [read = own.frames, width = latents[3] * stride, height = latents[2] * stride, fit = fit_,
                         covers = is_keyframe && settings_.runs_as_condition_pipeline() &&
                                  fit_ == Fit::crop](int64_t index) {
      return covers ? interpolated_to_cover(read(index), width, height)
                    : resized(read(index), width, height, Filter::bilinear, fit);
    };
    // A picture may be much larger than the video, so only the resized one is kept.
    if (own.count == 1 && is_keyframe) sized = OwnFrames::of(sized(0)).frames;
    stage.sources.push_back(
        {std::move(condition), std::move(sized), own.clip,
         std::make_shared<TiledCodec>(make_encoder(context_.model, latents), TiledCodec::Direction::encode)});
  }

  Settings& settings_;
  Request& request_;
  const JobContext& context_;
  Fit fit_;
};

void check_keyframes(const Request& request, const Timeline& timeline) {
  const int64_t first = timeline.windows[0].first_new_frame;
  int64_t at_start = request.init_image.empty() ? 0 : 1;
  for (const Keyframe& keyframe : request.keyframes) {
    if (keyframe.frame < first || keyframe.frame >= timeline.output_frames()) {
      throw InputError(message(keyframe.path, ": is at frame ", keyframe.frame, ", but the video's ",
                               first > 0 ? "new " : "", "frames are ", first, " to ", timeline.output_frames() - 1,
                               ". Move it, or raise {frames}"));
    }
    if (keyframe.frame == 0 && ++at_start > 1) {
      throw InputError(
          message(keyframe.path, ": is at frame 0, which ",
                  request.init_image.empty() ? message("another of the {keyframes}") : message("{init_image}"),
                  " already gives. Leave one of them out"));
    }
  }
}

// A clip's latents wait on disk, since they grow with the video's length.
Tensor encoded(const Source& source, Networks& networks, const std::string& output) {
  const Shape& shape = source.condition.latents.shape();
  Tensor latents = shape[1] == 1 ? Tensor::empty(shape) : disk_latents(shape, output);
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
  check_keyframes(request, settings.timeline);

  SourceReader reader(settings, context);
  if (!request.init_image.empty()) reader.add_image(request.init_image, 0);
  for (const Keyframe& keyframe : request.keyframes) reader.add_keyframe(keyframe);
  // The end image stands at the start of the last latent frame.
  if (!request.end_image.empty()) reader.add_image(request.end_image, settings.timeline.output_frames() - stride);
  for (size_t i = 0; i < request.ref_videos.size(); ++i)
    reader.add_reference(request.ref_videos[i],
                         i < request.ref_video_strengths.size() ? request.ref_video_strengths[i] : 1, downscale);
}

std::vector<Condition> placeholders_for(const Stage& stage) {
  std::vector<Condition> conditions(stage.sources.size());
  std::ranges::transform(stage.sources, conditions.begin(), &Source::condition);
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
  return host_bytes;
}

std::vector<std::vector<Condition>> encode_sources(const Settings& settings, Networks& networks, const Hooks& hooks) {
  std::vector<std::vector<Condition>> all(settings.stages.size());
  // Every source shares the one network, which is loaded once.
  const std::vector<Source>& first = settings.stages[0].sources;
  if (!first.empty()) hooks.load(first[0].encoder->network(networks));
  for (size_t stage = 0; stage < all.size(); ++stage) {
    for (const Source& source : settings.stages[stage].sources)
      all[stage].emplace_back(source.condition).latents =
          encoded(source, networks, output_of(settings.request, networks));
  }
  if (!first.empty()) release_encoder(first[0].encoder->network(networks));
  return all;
}

}  // namespace mutoscope::ltx2
