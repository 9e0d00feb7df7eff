#pragma once

#include <stop_token>

#include "core/tensor.h"

namespace mutoscope {

// An image, f32 [height, width, 3] in -1..1, as it comes back from being a frame of H.264 at this constant rate
// factor. An odd last row or column is lost. Throws a RunError if ffmpeg can't do it.
Tensor through_h264(const Tensor& image, int64_t crf, const std::stop_token& stop);

}  // namespace mutoscope
