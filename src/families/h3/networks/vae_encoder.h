#pragma once

#include <map>
#include <optional>

#include "families/h3/networks/latent_scale.h"
#include "layers/linear.h"
#include "layers/norm.h"

namespace mutoscope::h3 {

// The encoder is a causal convolutional network. It takes one frame all the way through before the next.
class VaeEncoder {
 public:
  using Config = VaeConfig;

  VaeEncoder(const VaeConfig& config, WeightSet& weights);

  const LatentScale& scale() const { return scale_; }

  // The frames are an image or one chunk, each u8 [height, width, 3] on the host. The tile's rows and columns count
  // latents. The result is the posterior's means and then its log-variances, as f32 [latent frames, rows, columns,
  // 2 * channels] on the host.
  Tensor encode_tile(std::span<const Tensor> frames, Span rows, Span columns) const;

 private:
  // A Convolution is 3x3x3. It pads by reflection in space, and with zeros before the first frame.
  class Convolution {
   public:
    struct Past {
      std::vector<Tensor> frames;
      int64_t count = 0;
    };
    using History = std::map<const Convolution*, Past>;

    Convolution(const Scope& scope, int64_t in, int64_t out, int64_t space_stride = 1, int64_t time_stride = 1);
    // The result is no tensor for a frame that the stride skips.
    Tensor operator()(const Tensor& x, History& history, const Tensor& residual = {}) const;

   private:
    Tensor padded(const Tensor& x) const;

    Ops* ops_;
    int64_t space_stride_;
    int64_t time_stride_;
    Weight* filter_;
    Weight* bias_;
  };

  struct Resnet {
    Resnet(const VaeConfig& config, const Scope& scope, int64_t in, int64_t out);

    GroupNorm first_norm;
    Convolution first;
    GroupNorm second_norm;
    Convolution second;
    std::optional<Linear> shortcut;
  };

  struct Level {
    std::vector<Resnet> resnets;
    std::optional<Convolution> downsampler;
  };

  Tensor encode_frame(Tensor x, Convolution::History& history) const;
  Tensor activated(const GroupNorm& norm, const Tensor& x) const { return ops_.activate(norm(x), Activation::silu); }

  Ops& ops_;
  int64_t channels_;
  LatentScale scale_;
  Convolution in_;
  std::vector<Level> levels_;
  GroupNorm out_norm_;
  Convolution out_;
  Linear quant_;
};

}  // namespace mutoscope::h3
