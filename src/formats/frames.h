#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include "core/tensor.h"

namespace mutoscope {

// The first frames of a picture or a video, upright and stretched to this size, as f32 [frames, height, width, 3] in
// -1..1. A video is first resampled to `fps`, if that is given. A picture is one frame at any rate.
Tensor read_frames(const std::string& path, int64_t width, int64_t height, std::optional<double> fps,
                   int64_t most_frames, const std::stop_token& stop);

// The width and height that a viewer shows: upright, and with square pixels.
std::pair<int64_t, int64_t> picture_size(const std::string& path, const std::stop_token& stop);

}  // namespace mutoscope
