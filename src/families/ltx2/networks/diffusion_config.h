#pragma once

#include <vector>

#include "families/ltx2/networks/config.h"

namespace mutoscope::ltx2 {

constexpr const char* kDiffusionDecoderClass = "LTX2VideoDiffusionDecoderModel";

// Both functions take the config of a model's `vae`.
bool has_diffusion_decoder(const Json& config);
// The check refuses a diffusion decoder that came without an encoder.
void require_encoder(const Json& config);

// The diffusion decoder has four stages that enlarge the latents, and a fifth that denoises patches of pixels.
struct DiffusionDecoderConfig {
  static constexpr size_t kStages = 5;

  static DiffusionDecoderConfig read(const Json& config);

  // Both functions take a clip's latent [frames, height, width]. A clip that is smaller than some stage's kernel is
  // padded first.
  Shape padded(Shape latents) const;
  // The result is the stage's tokens [frames, rows, columns].
  Shape grid_of(size_t stage, const Shape& latents) const;

  VaeConfig vae;               // Its levels are the stages, and their `resnets` count the blocks.
  std::vector<Shape> kernels;  // Each stage has one, as [frames, rows, columns].
  int64_t head_dim;
  int64_t time_width;
  float timestep;
};

}  // namespace mutoscope::ltx2
