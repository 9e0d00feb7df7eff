#pragma once

#include "core/tensor.h"

namespace mutoscope {

enum class Filter : uint8_t { lanczos, bicubic, bilinear };

// Stretches a picture such as read_picture gives. The result is Pillow's for 8 bits, to the last one.
Tensor resized(const Tensor& picture, int64_t width, int64_t height, Filter filter);

}  // namespace mutoscope
