#pragma once

#include <functional>

#include "core/tensor.h"

// The VAE was trained on small clips, so it always runs on overlapping tiles, which are blended as upstream blends
// them. Clips are f32 [frames, height, width, channels] on the host.
namespace mutoscope::magi {

constexpr int64_t kSpaceStride = 8;
constexpr int64_t kTimeStride = 4;

using TileCoder = std::function<Tensor(const Tensor& tile)>;

// Both functions take one tile's worth of frames. They return a placeholder if the coder does.
Tensor encode_tiles(const Tensor& pixels, const TileCoder& encoder);
Tensor decode_tiles(const Tensor& latents, const TileCoder& decoder);

}  // namespace mutoscope::magi
