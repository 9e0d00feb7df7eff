#pragma once

#include "layers/frame_stream.h"
#include "layers/region.h"

namespace mutoscope::ltx2 {

// The frames are a tile of what torch.randn draws for a whole video [3, frames, height, width] with the seed 0, so they
// depend on no setting and on no tiling. `grid` is the video's [frames, rows, columns] in patches with this side, and
// its width in pixels is a multiple of 16. Each frame is f32 [rows, columns, (colour, column, row)] on the device.
Frames patches_of_noise(const Ops& ops, const Shape& grid, int64_t side, const Tile& tile);

}  // namespace mutoscope::ltx2
