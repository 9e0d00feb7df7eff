#pragma once

#include <array>
#include <functional>
#include <vector>

#include "core/tensor.h"

// The VAE always runs on overlapping tiles of 256 pixels, which are blended. They are part of its result, so the memory
// budget has no say in them.
namespace mutoscope::h3 {

// The VAE's pixels are normalised by ImageNet's statistics.
constexpr std::array kPixelMean{0.485F, 0.456F, 0.406F};
constexpr std::array kPixelDeviation{0.229F, 0.224F, 0.225F};

// The result has the tiles along an axis of this many latents. All are equally long.
std::vector<Span> tiles_along(int64_t latents);

// The coder returns the tiles of one row, each as f32 [frames, height, width, channels] on the host.
using RowCoder = std::function<std::vector<Tensor>(Span rows)>;

// The result is the whole clip, for a grid of this many latents. In a coded tile, a latent is `scale` cells a side.
Tensor stitched(int64_t height, int64_t width, int64_t scale, const RowCoder& coder);

}  // namespace mutoscope::h3
