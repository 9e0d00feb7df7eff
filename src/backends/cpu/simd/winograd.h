#pragma once

#include "backends/cpu/simd/kernels.h"

// The transforms of Winograd's convolution. A patch is 6x6 pixels of the input. It gives 4x4 pixels of the result with
// a 3x3 kernel, or 5x5 with a 2x2 one, from one matmul at each of 36 points. Patches are numbered row by row.
namespace mutoscope::simd {

constexpr int64_t kPatchSide = 6;
constexpr int64_t kPatchPoints = kPatchSide * kPatchSide;
// Channels come in groups that are whole vectors on every instruction set.
constexpr int64_t kChannelGroup = 16;
// The most channels that a call takes.
constexpr int64_t kMostPatchChannels = 128;

struct PatchGrid {
  int64_t kernel;  // its side
  int64_t padding;
  int64_t height;  // of the result
  int64_t width;

  int64_t step() const { return kPatchSide + 1 - kernel; }
  int64_t across() const { return ceil_div(width, step()); }
  int64_t count() const { return ceil_div(height, step()) * across(); }
  // Where a patch's pixels start in the result.
  int64_t top(int64_t patch) const { return patch / across() * step(); }
  int64_t left(int64_t patch) const { return patch % across() * step(); }
};

// From `frame` [height, width, channels] to f32 `points` [36, patches, channels].
void transform_patches(const Tensor& frame, const PatchGrid& grid, Range patches, const Tensor& points);
// From `kernels` [groups, channels, side * side, 16] to `panels` [36, floats]. Each of its rows becomes a right
// side [channels, groups * 16] for multiply_panels.
void transform_kernels(const Tensor& kernels, const Tensor& panels);
// From f32 `sums` [36, patches, channels] to those patches' pixels of y [height, width, channels]. `bias` [channels]
// and `residual`, which may be y, are optional and f32.
void finish_patches(const Tensor& sums, const PatchGrid& grid, Range patches, const Tensor& bias,
                    const Tensor& residual, const Tensor& y);

}  // namespace mutoscope::simd
