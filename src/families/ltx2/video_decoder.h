#pragma once

#include "engine/video_codec.h"
#include "families/ltx2/networks/latent_scale.h"

namespace mutoscope::ltx2 {

// The result is the convolutional or the diffusion decoder, whichever the model's `vae` holds. `latents` is [channels,
// frames, height, width].
std::shared_ptr<const VideoCodec> make_decoder(const ModelFolder& model, const Shape& latents);

// The result has the video VAE's statistics, which come with either decoder.
const LatentScale& latent_scale(Networks& networks);

}  // namespace mutoscope::ltx2
