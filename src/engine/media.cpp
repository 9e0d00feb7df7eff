#include "engine/media.h"

#include "core/stop.h"
#include "core/text.h"
#include "formats/paths.h"

namespace mutoscope {
namespace {

// An image has two copies in f32 and two in 8 bits. A clip's decoder holds some twenty frames.
constexpr int64_t kBytesPerPixel = 32;
// Measuring a frame of up to this many pixels is cheap, so it is always allowed.
constexpr int64_t kPhotograph = int64_t{4096} * 4096;
// ffmpeg shrinks a video's frames to this many pixels before they are resized, which bounds its temporary file.
constexpr double kLargestDecodedFrame = 1920 * 1088;

std::string first_frame_in(const std::string& folder) {
  const std::vector<std::string> frames = frames_in_folder(folder);
  if (frames.empty())
    throw InputError(folder + ": is a folder with no images in it. Name a video, or its frames' folder");
  return frames[0];
}

}  // namespace

std::pair<int64_t, int64_t> MediaReader::size_of(const std::string& path) {
  if (sizes_.contains(path)) return sizes_.at(path);
  try {
    return sizes_[path] = image_size(is_folder(path) ? first_frame_in(path) : path,
                                     {stop_, std::max(limits().pixels, kPhotograph)});
  } catch (const TooManyPixels& huge) {
    return sizes_[path] = {huge.width, huge.height};
  }
}

Tensor MediaReader::image(const std::string& path) {
  File::open(path);  // This refuses a folder.
  const auto [width, height] = size_of(path);
  return admit(path) && !only_to_plan_ ? read_image(path, limits()) : Tensor::placeholder({height, width, 3});
}

Tensor MediaReader::clip(const std::string& path, int64_t width, int64_t height, Fit fit, double fps,
                         int64_t most_frames) {
  if (!admit(path)) return Tensor::placeholder({most_frames, height, width, 3});
  if (!only_to_plan_) return read_frames(path, width, height, fit, fps, most_frames, limits());
  // Only decoding tells how many frames there are.
  constexpr int64_t kSide = 16;
  const int64_t frames = read_frames(path, kSide, kSide, Fit::stretch, fps, most_frames, limits()).size(0);
  return Tensor::placeholder({frames, height, width, 3});
}

std::vector<Tensor> MediaReader::frames(const std::string& path, int64_t width, int64_t height, double fps,
                                        int64_t most_frames) {
  const Tensor placeholder = Tensor::placeholder({height, width, 3}, DType::u8);
  if (!admit(path)) return {static_cast<size_t>(most_frames), placeholder};
  const auto [own_width, own_height] = size_of(path);
  const double scale = std::sqrt(std::min(kLargestDecodedFrame / static_cast<double>(own_width * own_height), 1.0));
  const auto decoded = [&](int64_t side) {
    return only_to_plan_ ? 16 : std::llround(static_cast<double>(side) * scale);
  };

  const std::vector<std::string> images = is_folder(path) ? frames_in_folder(path) : std::vector<std::string>();
  Tensor video;
  if (images.empty())
    video = read_levels(path, decoded(own_width), decoded(own_height), Fit::stretch, fps, most_frames, limits());
  const int64_t count = video ? video.size(0) : std::min(std::ssize(images), most_frames);
  // The temporary file's pages count too, once they have been read.
  const int64_t decoded_bytes =
      video ? std::llround(3 * scale * scale * static_cast<double>(own_width * own_height)) : 0;
  std::vector<Tensor> frames(count, placeholder);
  if (!reserve(path, count * (placeholder.bytes() + decoded_bytes))) return frames;
  for (int64_t i = 0; i < count; ++i) {
    throw_if_stopped(stop_);
    const Tensor frame = video ? values_of_levels(video[i]) : read_image(images[i], limits());
    frames[i] = levels_of_values(resized(frame, width, height, Filter::lanczos));
  }
  return frames;
}

std::shared_ptr<Clip> MediaReader::open_clip(const std::string& path, std::optional<double> fps) {
  admit(path);
  check_room();
  return Clip::open(path, fps, limits());
}

bool MediaReader::reserve(const std::string& path, int64_t bytes) {
  bytes_ += bytes;
  if (bytes_ > room_ && too_large_.empty()) too_large_ = path;
  return too_large_.empty() && !only_to_plan_;
}

void MediaReader::check_room() const {
  if (too_large_.empty()) return;
  const auto [width, height] = sizes_.at(too_large_);
  throw InputError(concat(too_large_, ": is ", width, "x", height, ", and reading it takes ",
                          format_bytes(static_cast<double>(bytes_)), " of memory, but there is room for ",
                          format_bytes(static_cast<double>(std::max<int64_t>(room_, 0))), ". Scale it down"));
}

bool MediaReader::admit(const std::string& path) {
  const auto [width, height] = size_of(path);
  reserve(path, width * height * kBytesPerPixel);
  return too_large_.empty();
}

// The limits also apply to a clip's later frames, which may be larger than its first. ffmpeg counts row padding too.
DecodingLimits MediaReader::limits() const {
  constexpr int64_t kPadding = 1 << 20;
  return {stop_, std::clamp(room_ / kBytesPerPixel + kPadding, kPadding, kMostPixels)};
}

}  // namespace mutoscope
