#pragma once

#include "models/wan/config.h"
#include "pipelines/recipe.h"

namespace mutoscope::wan {

// In latents. Below this, a tile's context and the layers that see the whole frame take nearly all of the memory.
constexpr int64_t kSmallestTile = 8;
// By the fourth latent frame every convolution has its whole history, and the later ones cost the same.
constexpr int64_t kTracedLatentFrames = 4;

std::unique_ptr<Decoding> make_decoding(VaeConfig config, const Latents& latents);

}  // namespace mutoscope::wan
