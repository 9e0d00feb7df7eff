#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "core/tensor.h"
#include "formats/decoding.h"

namespace mutoscope {

// A Clip is a video, a folder of frames or one image, as a player shows it. It is read as a stream, so its memory does
// not grow with its length. A file that can't be read throws an InputError that names the cause.
class Clip {
 public:
  // A video is resampled in time to `fps`. Without one it is taken frame for frame, as a folder always is.
  static std::unique_ptr<Clip> open(const std::string& path, std::optional<double> fps, const DecodingLimits& limits);

  virtual ~Clip() = default;

  virtual int64_t width() const = 0;
  virtual int64_t height() const = 0;
  // The count is exact, and at least 1.
  virtual int64_t frames() const = 0;
  // This is the file's own rate, or its average if the rate varies. A folder and an image have none.
  virtual std::optional<double> own_fps() const = 0;

  // The result is f32 [height, width, 3] in -1..1. Frames are quickest in order, since going back reads the file anew.
  virtual Tensor frame(int64_t index) = 0;
  // The result is the number that frame `index` has in the file.
  virtual int64_t source_of(int64_t index) const { return index; }
  // A reader that stops before the end calls this, so that no decoder waits with its memory. It may read on later.
  virtual void pause() {}
};

// A ClipSource holds what probing a file has found, so that the file can be opened many times for the cost of once.
class ClipSource {
 public:
  struct Facts;

  // `size` is the `image_size` of the first frame.
  ClipSource(const std::string& path, std::pair<int64_t, int64_t> size, const DecodingLimits& limits);

  // Each clip has a position of its own, and may outlive this object.
  std::unique_ptr<Clip> open(std::optional<double> fps) const;

 private:
  std::shared_ptr<const Facts> facts_;
};

}  // namespace mutoscope
