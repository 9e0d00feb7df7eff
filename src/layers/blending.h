#pragma once

#include "core/tensor.h"

namespace mutoscope {

// `tile` fades in from the end of its neighbour, over `overlap` lines along `axis`. Both are f32 on the host, and their
// last axis is contiguous.
void blend(const Tensor& neighbour, const Tensor& tile, int axis, int64_t overlap);

}  // namespace mutoscope
