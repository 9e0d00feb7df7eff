#pragma once

#include "backends/ops.h"

namespace mutoscope {

// From a decoder's last frame, whose channels are (colour, column, row) of a patch with this side, to f32 [height,
// width, 3] on the host.
inline Tensor pixels_of_patches(const Ops& ops, const Tensor& patches, int64_t side) {
  return ops.download(patches.unflatten(2, {3, side, side}).permute({0, 4, 1, 3, 2}))
      .reshape({patches.size(0) * side, patches.size(1) * side, 3});
}

}  // namespace mutoscope
