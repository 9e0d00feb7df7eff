#pragma once

#include "engine/recipe.h"

namespace mutoscope::ltx2 {

// Only the shapes of `latents` are read. Without audio latents the video is silent.
std::unique_ptr<Decoding> make_decoding(const ModelFolder& model, const Latents& latents);

}  // namespace mutoscope::ltx2
