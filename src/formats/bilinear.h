#pragma once

#include "core/tensor.h"

namespace mutoscope {

// The image, contiguous f32 [height, width, 3], is stretched to this size by torch's bilinear interpolation. Unlike
// `resized`, that neither rounds to 8 bits nor widens its filter when it shrinks.
Tensor interpolated(const Tensor& image, int64_t width, int64_t height);
// The image is scaled in the same way until it covers this size, and is then cut to its middle.
Tensor interpolated_to_cover(const Tensor& image, int64_t width, int64_t height);

}  // namespace mutoscope
