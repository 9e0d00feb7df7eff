#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "layers/convolution.h"
#include "layers/linear.h"
#include "layers/norm.h"
#include "models/wan/config.h"

namespace mutoscope::wan {

// The decoder of the Wan 2.1 and 2.2 VAEs. Each frame goes all the way through before the next starts, so that only the
// convolutions' two frames of history are held, however long the video is.
class VaeDecoder {
 public:
  using Config = VaeConfig;
  // Gets f32 [height, width, 3] on the host, from about -1 to 1.
  using FrameSink = std::function<void(const Tensor& frame)>;

  // One video's state between latent frames.
  struct Stream {
    CausalConvolution::History history;
    bool started = false;
  };

  VaeDecoder(const VaeConfig& config, WeightSet& weights);

  // Decodes the next latent frame: f32 [channels, height, width] on the host, as the sampler leaves it. The first gives
  // one frame, and each later one as many as the time stride.
  void decode(const Tensor& latent, Stream& stream, const FrameSink& sink) const;

 private:
  struct Resnet {
    Resnet(const Scope& scope, int64_t in, int64_t out);
    Tensor operator()(const Tensor& x, Stream& stream) const;

    LearnedNorm norm1;
    CausalConvolution conv1;
    LearnedNorm norm2;
    CausalConvolution conv2;
    std::optional<Linear> shortcut;
  };

  struct Level {
    Level(const VaeConfig& config, const Scope& scope, size_t index);

    std::vector<Resnet> resnets;
    std::optional<CausalConvolution> time_upsample;
    std::optional<UpsampleConvolution> space_upsample;
  };

  VaeDecoder(const VaeConfig& config, const Scope& root, const Scope& middle);
  Tensor denormalize(const Tensor& latent) const;
  Tensor attend_within_frame(const Tensor& x) const;
  void decode_from_level(size_t index, Tensor x, Stream& stream, const FrameSink& sink) const;
  void add_shortcut(const Tensor& input, int64_t frames, int64_t frame, const Tensor& y) const;
  Tensor to_pixels(const Tensor& x, Stream& stream) const;

  VaeConfig config_;
  Ops& ops_;
  Linear post_quant_;
  CausalConvolution conv_in_;
  Resnet before_attention_;
  LearnedNorm attention_norm_;
  Linear attention_qkv_;
  Linear attention_out_;
  Resnet after_attention_;
  std::vector<Level> levels_;
  LearnedNorm norm_out_;
  CausalConvolution conv_out_;
};

}  // namespace mutoscope::wan
