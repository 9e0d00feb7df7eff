#pragma once

#include <optional>

#include "layers/convolution.h"
#include "layers/linear.h"
#include "layers/norm.h"

// The VAE's encoder and decoder share these layers. Each takes a contiguous frame [height, width, channels], and
// returns f32.
namespace mutoscope::wan {

// `stored` is the shape of the gain in the checkpoint, after its channel axis.
LearnedNorm pixel_norm(const Scope& scope, int64_t channels, Shape stored = {1, 1, 1});
Tensor per_pixel(const Linear& layer, const Tensor& frame);

class Resnet {
 public:
  Resnet(const Scope& scope, int64_t in, int64_t out);

  Tensor operator()(const Tensor& x, CausalConvolution::History& history) const;

 private:
  LearnedNorm norm1_;
  CausalConvolution conv1_;
  LearnedNorm norm2_;
  CausalConvolution conv2_;
  std::optional<Linear> shortcut_;
};

// The middle block's attention spans the whole frame, so the block can't work on a tile.
class MiddleBlock {
 public:
  MiddleBlock(const Scope& scope, int64_t width);

  Tensor operator()(const Tensor& x, CausalConvolution::History& history) const;

 private:
  Tensor attend_within_frame(const Tensor& x) const;

  Ops* ops_;
  Resnet before_;
  LearnedNorm norm_;
  Linear qkv_;
  Linear out_;
  Resnet after_;
};

}  // namespace mutoscope::wan
