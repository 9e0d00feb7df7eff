#pragma once

#include "core/tensor.h"

namespace mutoscope::ltx2 {

// The image, f32 [height, width, 3], is scaled by torch's bilinear interpolation until it covers this size, and is then
// centre-cropped.
Tensor covering(const Tensor& image, int64_t width, int64_t height);

}  // namespace mutoscope::ltx2
