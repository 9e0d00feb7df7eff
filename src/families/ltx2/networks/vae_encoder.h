#pragma once

#include <map>
#include <optional>

#include "families/ltx2/networks/config.h"
#include "families/ltx2/networks/latent_scale.h"
#include "layers/region.h"

namespace mutoscope::ltx2 {

// The video VAE's encoder is causal, so it takes a clip one frame at a time. Padding in time repeats the first frame.
class VaeEncoder {
 public:
  using Config = VaeEncoderConfig;

  // These frames of a downsampler wait for the rest of their block in time.
  struct Unfolded {
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
  };

  // A Stream holds what the layers still need of a clip's earlier frames, under each layer's filter.
  struct Stream {
    bool is_still = false;  // A still image has no later frame, so nothing is kept.
    std::map<const Weight*, std::vector<Tensor>> history;
    std::map<const Weight*, Unfolded> unfolded;
  };

  VaeEncoder(const VaeEncoderConfig& config, WeightSet& weights);

  // `frame` is f32 [height, width, 3] in -1..1 on the host, and `tile` is in latents. If the frame completes a latent
  // frame, the result is the tile's input to the middle block, f32 [rows, columns, features] on the device.
  Tensor shrink(const Tensor& frame, const Tile& tile, Stream& stream) const;
  // `features` is a whole frame. The result is the mean of its latents in the sampler's scale, as f32 [channels, rows,
  // columns] on the host.
  Tensor finish(const Tensor& features, Stream& stream) const;

 private:
  struct Filter {
    Filter(const Scope& scope, int64_t in, int64_t out);

    Weight* taps;
    Weight* bias;
  };

  struct Resnet {
    Filter first;
    Filter second;
  };

  struct Level {
    VaeEncoderConfig::Level config;
    std::vector<Resnet> resnets;
    std::optional<Filter> downsampler;
    int64_t margin = 0;  // The later levels need this many of this level's pixels around a tile.

    int64_t margin_before() const { return margin + (downsampler ? 1 : 0) + 2 * config.resnets; }
  };

  Tensor patches_of(const Tensor& frame, Region& region) const;
  Tensor convolved(const Filter& filter, const Tensor& x, Stream& stream, const Tensor& residual = {}) const;
  Tensor through(const Resnet& resnet, const Tensor& x, Stream& stream) const;
  Tensor activated(const Tensor& x) const;
  Tensor downsampled(const Level& level, const Tensor& x, Region& region, Stream& stream) const;
  Tensor folded(const std::vector<Tensor>& frames, int64_t side) const;

  VaeEncoderConfig config_;
  Ops& ops_;
  LatentScale scale_;
  Filter conv_in_;
  std::vector<Level> levels_;
  std::vector<Resnet> middle_;
  Filter conv_out_;
};

}  // namespace mutoscope::ltx2
