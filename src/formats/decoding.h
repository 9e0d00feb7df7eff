#pragma once

#include <cstdint>
#include <stop_token>
#include <string_view>

#include "formats/file.h"

// Runs ffmpeg and ffprobe on a file that a user gave. A file that they can't read is refused with the cause.
namespace mutoscope {

// An image of this many takes 0.8 GB as f32.
constexpr int64_t kMostPixels = int64_t{8192} * 8192;

struct DecodingLimits {
  std::stop_token stop;
  int64_t pixels = kMostPixels;  // in a frame
};

// A frame is past the caller's own limit, and has not been decoded. Its size is as it is stored, and may be rounded up.
class TooManyPixels : public InputError {
 public:
  TooManyPixels(const std::string& message, int64_t own_width, int64_t own_height)
      : InputError(message), width(own_width), height(own_height) {}

  int64_t width;
  int64_t height;
};

// Whether the file is a JPEG, or a PNG or a WebP that is not animated.
bool is_still(const File& file);

// What ffmpeg writes in `format` for the file's first frames. A video comes upright, and a JPEG, PNG or WebP comes as
// it is stored.
File decode_frames(const File& file, std::string_view filters, int64_t most_frames, std::string_view format,
                   const DecodingLimits& limits);

// Facts about the frames that decode_frames takes, as they are stored.
struct VideoStream {
  int64_t width = 0;
  int64_t height = 0;
  bool is_yuv = false;
  bool has_matrix = false;  // the file says by which one its colours are coded
};
VideoStream probe_video(const File& file, const DecodingLimits& limits);

// The file's first audio stream has this many channels, or 0 if there is none.
int64_t audio_channels_in(const File& file, const std::stop_token& stop);
// What ffmpeg writes for that stream, as interleaved f32 samples.
File decode_samples(const File& file, std::string_view filters, const std::stop_token& stop);

void refuse_if_huge(const File& file, int64_t width, int64_t height, const DecodingLimits& limits);
[[noreturn]] void refuse_as_no_image(const File& file, std::string_view cause);

}  // namespace mutoscope
