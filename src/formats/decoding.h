#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "formats/file.h"

// Runs ffmpeg and ffprobe on a file that a user gave. A file that they can't read is refused with the cause.
namespace mutoscope {

// An image of this many takes 0.8 GB as f32.
constexpr int64_t kMostPixels = int64_t{8192} * 8192;

struct DecodingLimits {
  std::stop_token stop;
  int64_t pixels = kMostPixels;  // in a frame
  int64_t frames = INT32_MAX;    // in a clip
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

enum class Transfer : uint8_t { sdr, hlg, pq };

// These are facts about a file's frames, as they are stored.
struct VideoStream {
  std::optional<int64_t> index;  // Without an index, ffmpeg chooses the stream.
  int64_t width = 0;
  int64_t height = 0;
  bool is_yuv = false;
  bool has_matrix = false;  // The file says by which matrix its colours are coded.
  bool is_interlaced = false;
  bool has_alpha_beside = false;  // WebM keeps the alpha beside each frame, where only libvpx looks.
  Transfer transfer = Transfer::sdr;
  std::string codec;
  std::string container;
  double tick = 0;            // The stream's clock counts in this many seconds.
  double stated_fps = 0;      // The frames need not keep to this rate.
  int64_t stated_frames = 0;  // Only some containers state a count, and it includes the frames that an edit list hides.
};
VideoStream probe_video(const File& file, const DecodingLimits& limits);

// `take` gets each line that ffprobe writes for these entries of the stream, such as "packet=pts,flags". A file that is
// cut short is refused.
void list_video(const File& file, const VideoStream& stream, std::string_view entries, const DecodingLimits& limits,
                const std::function<void(std::string_view line)>& take);

// With these arguments ffmpeg writes the file's first frames in `format`. The filters see frame n at n seconds. A video
// comes upright, and a JPEG, PNG or WebP comes as it is stored.
std::string arguments_for_frames(const File& file, const VideoStream& stream, std::string_view filters,
                                 int64_t most_frames, std::string_view format, const DecodingLimits& limits);
// The result is all that ffmpeg writes with them.
File decode_frames(const File& file, const VideoStream& stream, std::string_view filters, int64_t most_frames,
                   std::string_view format, const DecodingLimits& limits);
// The refusal gives `cause` and ffmpeg's error, unless the real cause is a frame's size.
[[noreturn]] void refuse_frames(const File& file, std::string_view cause, const RunError& error,
                                const DecodingLimits& limits);

// These are facts about a file's first audio stream. It has no channels if there is none.
struct AudioStream {
  int64_t channels = 0;
  int64_t rate = 0;
  std::optional<double> video_start;  // The file's video starts at this many seconds, if it has one.
};
AudioStream probe_audio(const File& file, const DecodingLimits& limits);
// With these arguments ffmpeg writes that stream as interleaved f32 samples. The filters see the file's own times.
std::string arguments_for_samples(std::string_view filters);
[[noreturn]] void refuse_as_no_audio(const File& file, std::string_view cause);

void refuse_if_long(const std::string& path, int64_t frames, const DecodingLimits& limits);
void refuse_if_huge(const File& file, int64_t width, int64_t height, const DecodingLimits& limits);
[[noreturn]] void refuse_as_no_image(const File& file, std::string_view cause);

}  // namespace mutoscope
