#pragma once

#include <map>

#include "formats/frames.h"

namespace mutoscope {

// A MediaReader reads one job's images and clips. A small file can hold a huge image, so an image that would not fit in
// memory is never decoded. It becomes a placeholder, so that the job can still be planned and then refused.
class MediaReader {
 public:
  // `room` is in bytes of the host's memory. A job that is only planned gets nothing but placeholders.
  MediaReader(int64_t room, bool only_to_plan, std::stop_token stop)
      : room_(room), only_to_plan_(only_to_plan), stop_(std::move(stop)) {}

  // These three methods wrap `image_size`, `read_image` and `read_frames`.
  std::pair<int64_t, int64_t> size_of(const std::string& path);
  Tensor image(const std::string& path);
  Tensor clip(const std::string& path, int64_t width, int64_t height, Fit fit, double fps, int64_t most_frames);

  const std::stop_token& stop() const { return stop_; }
  // Reading and resizing the files takes at most this much memory, before any network loads.
  int64_t bytes() const { return bytes_; }
  // The check throws an InputError if any file did not fit.
  void check_room() const;

 private:
  // `admit` adds the file's cost to `bytes_`, and returns true if there is still room.
  bool admit(const std::string& path);
  DecodingLimits limits() const;

  int64_t room_;
  bool only_to_plan_;
  std::stop_token stop_;
  std::map<std::string, std::pair<int64_t, int64_t>> sizes_;
  int64_t bytes_ = 0;
  std::string too_large_;  // This is the first file that did not fit.
};

}  // namespace mutoscope
