#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "formats/file.h"

// HEIC and AVIF images. Phones store them as a grid of tiles, of which most versions of ffmpeg give only one.
namespace mutoscope {

// Whether the file is a still image of either kind. An animation is a video to ffmpeg.
bool is_heif(std::string_view bytes);

// A file's main image, with its tiles joined, and cropped, turned and mirrored as the file says.
class HeifImage {
 public:
  virtual ~HeifImage() = default;

  // The width and the height. Nothing is decoded for them.
  virtual std::pair<int64_t, int64_t> size() const = 0;
  // Rows of 8-bit red, green, blue and alpha.
  virtual std::string decode(const std::stop_token& stop) const = 0;
  virtual bool has_premultiplied_alpha() const = 0;
};

// Throws an InputError if the file is damaged, or if libheif is missing.
std::unique_ptr<HeifImage> open_heif(const File& file);

// What the heif module exports, as "mutoscope_open_heif". The caller owns the result.
using HeifFactory = HeifImage*(const File& file);

}  // namespace mutoscope
