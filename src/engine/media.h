#pragma once

#include <map>

#include "core/size_unit.h"
#include "formats/clip.h"
#include "formats/frames.h"

namespace mutoscope {

// A MediaReader reads one job's images and clips. A small file can hold a huge image, so an image that would not fit in
// memory is never decoded. It becomes a placeholder, so that the job can still be planned and then refused.
class MediaReader {
 public:
  // `room` is in bytes of the host's memory. A job that is only planned gets nothing but placeholders.
  MediaReader(int64_t room, bool only_to_plan, std::stop_token stop, SizeUnit unit = {})
      : room_(room), only_to_plan_(only_to_plan), stop_(std::move(stop)), unit_(std::move(unit)) {}

  // These two methods wrap `image_size` and `read_image`. A folder stands for its first frame.
  std::pair<int64_t, int64_t> size_of(const std::string& path);
  Tensor image(const std::string& path);
  // `path` is a video, or a folder of frames that are taken to be at `fps`. Each frame is stretched to this size by
  // Lanczos's filter, and is u8 [height, width, 3], since a long clip in f32 would take gigabytes.
  std::vector<Tensor> frames(const std::string& path, int64_t width, int64_t height, double fps, int64_t most_frames);
  // This wraps `Clip::open`. A job that is only planned may ask the clip for its size and length, but for no frame.
  std::shared_ptr<Clip> open_clip(const std::string& path, std::optional<double> fps);
  // The result is true if `image` would leave frames of this file or folder unused.
  bool is_clip(const std::string& path) const;
  // The job will hold this much more, such as a resized copy of the file. The result is true if it may make that.
  bool reserve(const std::string& path, int64_t bytes);

  const std::stop_token& stop() const { return stop_; }
  // Reading and resizing the files takes at most this much memory, before any network loads.
  int64_t bytes() const { return bytes_; }
  // The check throws an InputError if any file did not fit.
  void check_room() const;

 private:
  // `admit` adds the file's cost to `bytes_`, and returns true if there is still room.
  bool admit(const std::string& path);
  DecodingLimits limits() const;
  // Each file is probed once.
  const ClipSource& source_of(const std::string& path);

  int64_t room_;
  bool only_to_plan_;
  std::stop_token stop_;
  SizeUnit unit_;  // A refusal shows its sizes in this unit.
  std::map<std::string, std::pair<int64_t, int64_t>> sizes_;
  std::map<std::string, ClipSource> sources_;
  int64_t bytes_ = 0;
  std::string too_large_;  // This is the first file that did not fit.
};

}  // namespace mutoscope
