#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/tensor.h"
#include "formats/decoding.h"
#include "formats/resize.h"

namespace mutoscope {

// The images in a folder, in the order of their names, where frame_2 comes before frame_10.
std::vector<std::string> frames_in_folder(const std::string& path);
// The result is a folder's first image, or else `path` itself. A folder with no images is refused.
std::string first_frame_of(const std::string& path);
// This decodes two frames at most.
bool has_several_frames(const std::string& path, const DecodingLimits& limits);

// An image, or a video's first frame, at its own size and as a viewer shows it: upright, and over white where it is
// transparent. f32 [height, width, 3] in -1..1.
Tensor read_image(const std::string& path, const DecodingLimits& limits);

// An image's values and its 8-bit levels.
inline float value_of_level(int level) { return static_cast<float>(level) / 127.5F - 1; }
inline uint8_t level_of_value(float value) {
  return static_cast<uint8_t>(std::lrint((std::clamp(value, -1.0F, 1.0F) + 1) * 127.5F));
}

// The same for a whole contiguous tensor, between f32 and u8.
Tensor values_of_levels(const Tensor& levels);
Tensor levels_of_values(const Tensor& values);

// The width and height that a viewer shows: upright, and with square pixels.
std::pair<int64_t, int64_t> image_size(const std::string& path, const DecodingLimits& limits);

}  // namespace mutoscope
