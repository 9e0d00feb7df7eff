#include "engine/media.h"

#include "core/text.h"
#include "settings/table.h"

namespace mutoscope {
namespace {

// An image has two copies in f32 and two in 8 bits. A clip's decoder holds some twenty frames.
constexpr int64_t kBytesPerPixel = 32;
// Measuring a frame of up to this many pixels is cheap, so it is always allowed.
constexpr int64_t kPhotograph = int64_t{4096} * 4096;

}  // namespace

std::pair<int64_t, int64_t> MediaReader::size_of(const std::string& path) {
  if (sizes_.contains(path)) return sizes_.at(path);
  try {
    return sizes_[path] = image_size(first_frame_of(path), {stop_, std::max(limits().pixels, kPhotograph)});
  } catch (const TooManyPixels& huge) {
    return sizes_[path] = {huge.width, huge.height};
  }
}

Tensor MediaReader::image(const std::string& path) {
  const auto [width, height] = size_of(path);
  return admit(path) && !only_to_plan_ ? read_image(first_frame_of(path), limits())
                                       : Tensor::placeholder({height, width, 3});
}

std::vector<Tensor> MediaReader::frames(const std::string& path, int64_t width, int64_t height, double fps,
                                        int64_t most_frames) {
  const Tensor placeholder = Tensor::placeholder({height, width, 3}, DType::u8);
  if (!admit(path)) return {static_cast<size_t>(most_frames), placeholder};
  const std::unique_ptr<Clip> clip = source_of(path).open(fps);
  std::vector<Tensor> frames(std::min(clip->frames(), most_frames), placeholder);
  if (!reserve(path, std::ssize(frames) * placeholder.bytes())) return frames;
  for (int64_t i = 0; i < std::ssize(frames); ++i)
    frames[i] = levels_of_values(resized(clip->frame(i), width, height, Filter::lanczos));
  return frames;
}

std::shared_ptr<Clip> MediaReader::open_clip(const std::string& path, std::optional<double> fps) {
  if (!sources_.contains(path)) admit(path);
  check_room();
  return source_of(path).open(fps);
}

bool MediaReader::is_clip(const std::string& path) const {
  return too_large_.empty() && has_several_frames(path, limits());
}

const ClipSource& MediaReader::source_of(const std::string& path) {
  return sources_.try_emplace(path, path, size_of(path), limits()).first->second;
}

bool MediaReader::reserve(const std::string& path, int64_t bytes) {
  bytes_ += bytes;
  if (bytes_ > room_ && too_large_.empty()) too_large_ = path;
  return too_large_.empty() && !only_to_plan_;
}

void MediaReader::check_room() const {
  if (too_large_.empty()) return;
  const auto [width, height] = sizes_.at(too_large_);
  throw InputError(concat(too_large_, ": is ", width, "x", height, ", and reading it takes ", unit_.shown(bytes_),
                          " of memory, but there is room for ", unit_.shown(std::max<int64_t>(room_, 0)),
                          ". Scale it down"));
}

bool MediaReader::admit(const std::string& path) {
  const auto [width, height] = size_of(path);
  reserve(path, width * height * kBytesPerPixel);
  return too_large_.empty();
}

// The limits also apply to a clip's later frames, which may be larger than its first. ffmpeg counts row padding too.
DecodingLimits MediaReader::limits() const {
  constexpr int64_t kPadding = 1 << 20;
  return {stop_, std::clamp(room_ / kBytesPerPixel + kPadding, kPadding, kMostPixels), kMostFrames};
}

}  // namespace mutoscope
