#include "formats/clip.h"

#include "formats/frames.h"
#include "formats/paths.h"

namespace mutoscope {
namespace {

class DecodedClip final : public Clip {
 public:
  DecodedClip(const std::string& path, std::optional<double> fps, const DecodingLimits& limits)
      : limits_(limits), images_(is_folder(path) ? frames_in_folder(path) : std::vector<std::string>()) {
    std::tie(width_, height_) = image_size(images_.empty() ? path : images_[0], limits);
    if (images_.empty()) levels_ = read_levels(path, width_, height_, Fit::stretch, fps, INT32_MAX, limits);
  }

  int64_t width() const override { return width_; }
  int64_t height() const override { return height_; }
  int64_t frames() const override { return levels_ ? levels_.size(0) : std::ssize(images_); }
  std::optional<double> own_fps() const override { return std::nullopt; }

  Tensor frame(int64_t index) override {
    return levels_ ? values_of_levels(levels_[index]) : read_image(images_[index], limits_);
  }

 private:
  DecodingLimits limits_;
  std::vector<std::string> images_;
  int64_t width_ = 0;
  int64_t height_ = 0;
  Tensor levels_;
};

}  // namespace

std::unique_ptr<Clip> Clip::open(const std::string& path, std::optional<double> fps, const DecodingLimits& limits) {
  return std::make_unique<DecodedClip>(path, fps, limits);
}

}  // namespace mutoscope
