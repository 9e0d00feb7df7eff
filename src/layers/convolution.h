#pragma once

#include <map>
#include <vector>

#include "weights/weights.h"

namespace mutoscope {

// These layers take one frame at a time, channels last, and give f32.

// A 3-D convolution that keeps a frame's size and sees only the past.
class CausalConvolution {
 public:
  // The earlier frames that each layer still needs. A video starts with an empty one.
  using History = std::map<const CausalConvolution*, std::vector<Tensor>>;

  // `kernel` is [taps, rows, columns].
  CausalConvolution(const Scope& scope, int64_t in, int64_t out, const Shape& kernel = {3, 3, 3});

  // The history keeps `x`, so nothing may write to it afterwards.
  Tensor operator()(const Tensor& x, History& history, const Tensor& residual = {}) const;

 private:
  Ops* ops_;
  Weight* filter_;
  Weight* bias_;
};

// A nearest 2x upsample followed by a 3x3 convolution. Each of the four output pixels of a block sees only 2x2 distinct
// inputs, so it runs as four 2x2 convolutions of the small frame, with 2.25 times fewer operations.
class UpsampleConvolution {
 public:
  UpsampleConvolution(const Scope& scope, int64_t in, int64_t out);

  // [height, width, in] to [2 * height, 2 * width, out]
  Tensor operator()(const Tensor& x) const;

 private:
  Ops* ops_;
  Weight* filter_;
  Weight* bias_;
};

// A 3x3 filter with a stride of 2 equals a 2x2 one over blocks of 2x2 pixels. This takes [out, in * 3 * 3] on the host
// to [out, 4 * in * 2 * 2], whose inputs are (row, column, channel) of a block. `in` may include taps in time.
Tensor fold_downsample(const Tensor& filter);

// The result is a contiguous frame [height + 2, width + 2, channels] in the type of the large matmuls. Its border
// mirrors the pixels next to the edge.
Tensor with_reflected_border(Ops& ops, const Tensor& frame);

// A 3x3 convolution with a stride of 2, and zeros below and to the right. It runs as a 2x2 one over blocks of 2x2
// pixels.
class DownsampleConvolution {
 public:
  DownsampleConvolution(const Scope& scope, int64_t channels);

  // Contiguous [2 * height, 2 * width, channels] to [height, width, channels]
  Tensor operator()(const Tensor& x) const;

 private:
  Ops* ops_;
  Weight* filter_;
  Weight* bias_;
};

}  // namespace mutoscope
