#pragma once

#include "engine/recipe.h"

namespace mutoscope::ltx2 {

// It goes by the latents' shapes alone. Without audio latents the video is silent.
std::unique_ptr<Decoding> make_decoding(const ModelFolder& model, const Latents& latents);

}  // namespace mutoscope::ltx2
