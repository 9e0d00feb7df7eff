#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "formats/decoding.h"

namespace mutoscope {

// FrameTimes says when a player shows each frame of a video, and so which frames make up that video at another rate.
// Without a rate, the video is taken frame for frame.
class FrameTimes {
 public:
  // The constructor decodes the video only if its packets may not be its frames. It throws an InputError if the file is
  // cut short, or has too many frames.
  FrameTimes(const File& file, const VideoStream& stream, const DecodingLimits& limits);

  // This is the average if the rate varies.
  double own_fps() const { return own_fps_; }
  // The count is at least 1.
  int64_t frames_at(std::optional<double> fps) const;
  // The result is the video's own frame that is on show in the middle of this one, as ffmpeg's fps filter chooses.
  int64_t source_of(int64_t index, std::optional<double> fps) const;

 private:
  bool is_untouched_at(std::optional<double> fps) const;

  std::vector<double> times_;  // Each frame starts this many seconds after the first, and the last entry is the end.
  double own_fps_ = 0;
  bool is_steady_ = false;
};

}  // namespace mutoscope
