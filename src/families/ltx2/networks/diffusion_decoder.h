#pragma once

#include <optional>
#include <vector>

#include "families/ltx2/networks/diffusion_config.h"
#include "families/ltx2/networks/latent_scale.h"
#include "families/ltx2/networks/neighbourhood_block.h"
#include "layers/feed_forward.h"
#include "layers/region.h"

namespace mutoscope::ltx2 {

// LTX-2.5's diffusion decoder enlarges the latents to a context for each patch of pixels, and then turns noise into
// those pixels in one step. Its memory does not grow with a clip's length, and tiles don't change its result.
class DiffusionDecoder {
 public:
  using Config = DiffusionDecoderConfig;

  // The stages up to this one see nearly the whole frame from any token, and are cheap, so they are not tiled.
  static constexpr size_t kLastWholeStage = 2;

  DiffusionDecoder(const Config& config, WeightSet& weights);

  const LatentScale& scale() const { return scale_; }

  // In both functions, `clip` is the latents' [frames, height, width].
  // `latents` gives f32 [height, width, channels] on the host, in the VAE's own scale. The result gives f32 on the
  // device, on the grid of `kLastWholeStage`.
  Frames features(Frames latents, const Shape& clip) const;
  // The result gives the tile's frames, as f32 [height, width, 3] on the host, from about -1 to 1.
  Frames pixels(Frames features, const Shape& clip, const Tile& tile) const;

 private:
  struct Stage {
    std::optional<Linear> upsampler;  // It leads into the stage.
    std::vector<NeighbourhoodBlock> blocks;
  };

  // Each block of the last stage has one of these.
  struct Conditioning {
    Linear context;
    Weight* modulation;
  };

  // A Pass says which tokens each block of a stage computes.
  using Pass = std::vector<Neighbourhoods>;

  Pass pass_for(size_t stage, const Shape& clip, Tile wanted) const;
  Frames padded(Frames latents, const Shape& clip) const;
  Frames through_blocks(size_t stage, Frames x, const Pass& pass) const;
  Frames upsample(size_t stage, Frames x, const Tile& held, const Tile& wanted, DType dtype) const;
  Frames denoise(Frames noise, Frames context, const Pass& pass) const;

  Config config_;
  Ops& ops_;
  LatentScale scale_;
  Linear latents_in_;
  std::vector<Stage> stages_;
  FeedForward time_embedder_;
  Linear modulation_;
  Linear noise_in_;
  std::vector<Conditioning> conditioning_;
  LearnedNorm norm_out_;
  Linear pixels_out_;
};

}  // namespace mutoscope::ltx2
