#pragma once

#include "engine/encoding.h"
#include "families/magi/settings.h"

// These functions convert between frames and the sampler's latents, which are f32 [channels, frames, height, width].
namespace mutoscope::magi {

int64_t latent_frames_of(int64_t frames, const Coding& coding);
// `frames` is f32 [frames, height, width, 3] in -1..1.
Tensor encode(const Tensor& frames, const Coding& coding, Networks& networks);
AnyNetwork& encoder_of(Networks& networks);
// The clip has four frames for each of `latents`.
std::unique_ptr<Encoding> make_encoding(const Coding& coding, const Shape& latents);

std::unique_ptr<Decoding> make_decoding(const Coding& coding, const Latents& latents);

}  // namespace mutoscope::magi
