#include "families/h3/conditions.h"

#include <algorithm>
#include <cmath>

#include "engine/images.h"
#include "families/h3/networks/config.h"
#include "families/h3/parts.h"
#include "formats/audio.h"
#include "formats/paths.h"

namespace mutoscope::h3 {
namespace {

using Kind = Condition::Kind;

constexpr int64_t kSideUnit = kSpaceStride * kPatchSide;
// Qwen sees two frames a second, in pairs, so a video must last half a second.
constexpr int64_t kLeastVideoFrames = kFps / 2 + 1;

int64_t on_the_grid(double side) { return std::max<int64_t>(std::llrint(side / kSideUnit), 1) * kSideUnit; }

void check_shape(int64_t width, int64_t height, const std::string& path) {
  if (width > 4 * height || height > 4 * width)
    throw InputError(
        concat(path, ": is ", width, "x", height, ", but the model takes shapes from 1:4 to 4:1. Crop it"));
}

Tensor levels_of(const Tensor& image) {
  return image.is_placeholder() ? Tensor::placeholder(image.shape(), DType::u8) : levels_of_values(image);
}

// diffusers rounds the scaled size here, where its other crops round down.
Tensor covering(const Tensor& image, int64_t width, int64_t height) {
  const auto [own_height, own_width] =
      std::pair(static_cast<double>(image.size(0)), static_cast<double>(image.size(1)));
  const double scale = std::max(static_cast<double>(width) / own_width, static_cast<double>(height) / own_height);
  const int64_t across = std::max<int64_t>(std::llrint(own_width * scale), width);
  const int64_t down = std::max<int64_t>(std::llrint(own_height * scale), height);
  // A sliver would be scaled to a huge image, of which `resized` can make only the middle.
  if (across * down > 16 * width * height) return resized(image, width, height, Filter::lanczos, Fit::crop);
  const Tensor whole = resized(image, across, down, Filter::lanczos);
  return convert(block_of(whole, {(down - height) / 2, height}, {(across - width) / 2, width}), DType::f32);
}

std::vector<Condition> read_given_frames(const Request& request, const JobContext& context) {
  std::vector<Condition> conditions;
  for (const auto& [kind, path] :
       {std::pair(Kind::first_frame, request.init_image), {Kind::last_frame, request.end_image}}) {
    if (path.empty()) continue;
    const Tensor image = context.media.image(path);
    // --fit stretch does what diffusers does, which crops a frame that follows another.
    const bool is_cropped = !conditions.empty() && fit_of(request) == Fit::stretch;
    if (is_cropped) note_fit(image, request, Fit::crop, path, context.note);
    const Tensor frame =
        is_cropped ? covering(image, *request.width, *request.height) : fitted(image, request, path, context.note);
    conditions.push_back({kind, {levels_of(frame)}});
  }
  return conditions;
}

Condition read_reference_image(const std::string& path, int64_t short_side, MediaReader& media) {
  const Tensor image = media.image(path);
  check_shape(image.size(1), image.size(0), path);
  const double scale = static_cast<double>(short_side) / static_cast<double>(std::min(image.size(0), image.size(1)));
  const int64_t width = on_the_grid(static_cast<double>(image.size(1)) * scale);
  const int64_t height = on_the_grid(static_cast<double>(image.size(0)) * scale);
  constexpr int64_t kBytesPerPixel = 18;  // Resizing makes one copy in f32 and two in 8 bits.
  const bool fits = media.reserve(path, width * height * kBytesPerPixel);
  return {Kind::image,
          {levels_of(fits ? resized(image, width, height, Filter::lanczos) : Tensor::placeholder({height, width, 3}))}};
}

// The result is no tensor if the file has no audio.
Tensor read_audio(const std::string& path, const Request& request, const JobContext& context) {
  const int64_t rate = config_of<AudioVaeConfig>(context.model, "audio_vae").sample_rate;
  return read_stereo(path, rate, *request.frames * rate / kFps, context.media.stop());
}

Tensor read_given_audio(const std::string& path, const Request& request, const JobContext& context) {
  Tensor samples = read_audio(path, request, context);
  if (!samples)
    throw InputError(path + ": has no audio. Use a file such as a WAV, MP3, M4A or FLAC, or a video with sound");
  return samples;
}

Condition read_reference_video(size_t index, const Request& request, const JobContext& context) {
  const std::string& path = request.ref_videos[index];
  const auto [own_width, own_height] = context.media.size_of(path);
  const auto [width, height] = Canvas::of(context.model).size_for(own_width, own_height, path);
  Condition video{Kind::video, context.media.frames(path, width, height, kFps, *request.frames)};
  if (std::ssize(video.frames) < kLeastVideoFrames) {
    throw InputError(message(path, ": lasts only ", video.frames.size(), " of the ", kLeastVideoFrames, " frames at ",
                             kFps, " a second that a reference video needs. Give a single image with {ref_images}"));
  }
  if (index < request.ref_video_audios.size()) {
    video.samples = read_given_audio(request.ref_video_audios[index], request, context);
  } else if (sample_rate_of(path, context.media.stop()) > 0) {
    video.samples = read_audio(path, request, context);
  }
  return video;
}

}  // namespace

Canvas Canvas::of(const ModelFolder& model) {
  const auto stated = [&model](const char* key, int64_t most, int64_t published) {
    return model.index()[key] ? model.index()[key].integer(kSideUnit, most) : published;
  };
  return {stated("canvas_short_edge", 4096, 768),
          stated("canvas_max_pixels", int64_t{4096} * 4096, int64_t{768} * 1344),
          stated("reference_image_short_edge", 4096, 2048)};
}

std::pair<int64_t, int64_t> Canvas::size_for(int64_t width, int64_t height, const std::string& path) const {
  check_shape(width, height, path);
  const double aspect = static_cast<double>(width) / static_cast<double>(height);
  const auto side = static_cast<double>(short_side);
  const double across = aspect >= 1 ? side * aspect : side;
  const double down = aspect >= 1 ? side : side / aspect;
  const double scale = std::sqrt(std::min(static_cast<double>(most_pixels) / (across * down), 1.0));
  return {on_the_grid(across * scale), on_the_grid(down * scale)};
}

bool has_references(const Request& request) {
  return !request.ref_images.empty() || !request.ref_videos.empty() || !request.ref_audios.empty();
}

void check_references(const Request& request) {
  const auto check_count = [](const Message& what, size_t count, size_t most) {
    if (count > most) throw InputError(message(what, " has ", count, " files, but the model takes at most ", most));
  };
  check_count(mention("ref_images"), request.ref_images.size(), 9);
  check_count(mention("ref_videos"), request.ref_videos.size(), 3);
  check_count(mention("ref_audios"), request.ref_audios.size(), 3);
  check_count(message("the list of references"),
              request.ref_images.size() + request.ref_videos.size() + request.ref_audios.size(), 12);
  if (request.ref_video_audios.size() > request.ref_videos.size())
    throw InputError(
        message("{ref_video_audios} has more files than {ref_videos}. Give any other sound with {ref_audios}"));
  if (request.ref_image_size && request.ref_images.empty())
    throw InputError(message("{ref_image_size} needs {ref_images}"));
  if (!request.ref_audios.empty() && request.ref_images.empty() && request.ref_videos.empty())
    throw InputError(
        message("{ref_audios} needs {ref_images} or {ref_videos} too, since the model takes no sounds alone"));
  if (has_references(request) && (!request.init_image.empty() || !request.end_image.empty())) {
    throw InputError(
        message(mention(request.init_image.empty() ? "end_image" : "init_image"),
                " can't go with references, which need another transformer. Give the image with {ref_images}"));
  }
}

std::vector<Condition> read_conditions(const Request& request, const JobContext& context) {
  std::vector<Condition> conditions = read_given_frames(request, context);
  for (const std::string& path : request.ref_images)
    conditions.push_back(read_reference_image(path, *request.ref_image_size, context.media));
  int64_t soundtracks = 0;
  for (size_t i = 0; i < request.ref_videos.size(); ++i) {
    if (!conditions.emplace_back(read_reference_video(i, request, context)).samples) continue;
    ++soundtracks;
    if (i >= request.ref_video_audios.size())
      context.note(concat(request.ref_videos[i],
                          " has a soundtrack, which is a reference too. The prompt calls it <Audio ", soundtracks,
                          ">"));
  }
  for (const std::string& path : request.ref_audios)
    conditions.push_back({Kind::audio, {}, read_given_audio(path, request, context)});
  return conditions;
}

int64_t bytes_of(const std::vector<Condition>& conditions) {
  int64_t bytes = 0;
  for (const auto& [kind, frames, samples] : conditions)
    bytes += (frames.empty() ? 0 : std::ssize(frames) * frames[0].bytes()) + (samples ? samples.bytes() : 0);
  return bytes;
}

}  // namespace mutoscope::h3
