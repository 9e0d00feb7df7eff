#pragma once

#include <map>

#include "formats/frames.h"

namespace mutoscope {

// Reads one job's images and clips. A small file can hold a huge image, so one that would not fit in memory is
// never decoded. It comes as a placeholder, with which the job can still be planned and then refused.
class MediaReader {
 public:
  // `room` is in bytes of the host's memory. A job that is only planned gets nothing but placeholders.
  MediaReader(int64_t room, bool only_to_plan, std::stop_token stop)
      : room_(room), only_to_plan_(only_to_plan), stop_(std::move(stop)) {}

  // These three are image_size, read_image and read_frames.
  std::pair<int64_t, int64_t> size_of(const std::string& path);
  Tensor image(const std::string& path);
  Tensor clip(const std::string& path, int64_t width, int64_t height, Fit fit, double fps, int64_t most_frames);

  const std::stop_token& stop() const { return stop_; }
  // The most that reading and resizing them takes, before any network loads.
  int64_t bytes() const { return bytes_; }
  // Throws an InputError if any did not fit.
  void check_room() const;

 private:
  // Counts it, and says whether there is room.
  bool admit(const std::string& path);
  DecodingLimits limits() const;

  int64_t room_;
  bool only_to_plan_;
  std::stop_token stop_;
  std::map<std::string, std::pair<int64_t, int64_t>> sizes_;
  int64_t bytes_ = 0;
  std::string too_large_;  // the first such file
};

}  // namespace mutoscope
