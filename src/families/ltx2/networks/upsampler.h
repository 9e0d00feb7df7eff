#pragma once

#include <string>

#include "layers/frame_stream.h"
#include "layers/norm.h"
#include "weights/blocks.h"

namespace mutoscope::ltx2 {

struct UpsamplerConfig {
  // The config comes from the tensor shapes alone, since people keep the file without a config.
  static UpsamplerConfig of(const Checkpoint& checkpoint);

  int64_t channels;
  int64_t width;
  int64_t blocks;       // This many blocks run before the doubling, and as many after it.
  std::string doubler;  // `doubler` names the convolution that doubles the size.
};

// The upsampler doubles the height and width of latents, between two stages of sampling. It runs once, so it holds one
// block's weights at a time.
class Upsampler {
 public:
  using Config = UpsamplerConfig;

  Upsampler(const UpsamplerConfig& config, WeightSet& weights);

  // `latents` and the result are f32 [frames, height, width, channels] on the host, in the VAE's own scale.
  Tensor operator()(const Tensor& latents) const;

 private:
  // A Layer is a convolution followed by a GroupNorm.
  struct Layer {
    Layer(const Scope& convolution, const Scope& norm, int64_t in, int64_t out);
    Tensor operator()(const Tensor& clip) const;

    Ops* ops;
    ClipConvolution convolution;
    GroupNorm norm;
  };
  using Resnet = std::array<Layer, 2>;

  static Blocks<Resnet> resnets_of(const UpsamplerConfig& config, const Scope& scope);
  Tensor through(const Blocks<Resnet>& resnets, Tensor x) const;
  Tensor doubled(const Tensor& clip) const;

  Ops& ops_;
  Layer first_;
  Blocks<Resnet> before_;
  Weight* doubling_filter_;
  Weight* doubling_bias_;
  Blocks<Resnet> after_;
  ClipConvolution last_;
};

}  // namespace mutoscope::ltx2
