#pragma once

#include <optional>

#include "families/ltx2/networks/config.h"
#include "families/ltx2/networks/latent_scale.h"
#include "layers/frame_stream.h"
#include "layers/region.h"

namespace mutoscope::ltx2 {

// The video decoder's memory does not grow with a clip's length, and a tile bounds it by area too. Neither changes the
// result: a tile is decoded with all of the context that can reach it, and that context is cropped level by level.
class VaeDecoder {
 public:
  using Config = VaeConfig;

  VaeDecoder(const VaeConfig& config, WeightSet& weights);

  const LatentScale& scale() const { return scale_; }

  // `latents` gives f32 [height, width, channels] on the host, in the VAE's own scale, for what the region holds. The
  // result gives the wanted part, as f32 [height, width, 3] on the host, from about -1 to 1.
  Frames decode(Frames latents, Region region) const;

 private:
  struct Resnet {
    ClipConvolution first;
    ClipConvolution second;
  };

  struct Level {
    VaeConfig::Level config;
    std::optional<ClipConvolution> upsampler;
    std::vector<Resnet> resnets;
    int64_t margin = 0;  // At this level's first resnet, this many pixels around a tile affect the tile's result.
  };

  Frames activated(Frames x) const;
  Frames upsample(const Level& level, Frames x) const;

  VaeConfig config_;
  Ops& ops_;
  LatentScale scale_;
  ClipConvolution conv_in_;
  std::vector<Level> levels_;
  ClipConvolution conv_out_;
};

}  // namespace mutoscope::ltx2
