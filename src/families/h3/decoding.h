#pragma once

#include <memory>

#include "engine/recipe.h"

namespace mutoscope::h3 {

std::unique_ptr<Decoding> make_decoding(const ModelFolder& model, const Latents& latents);

}  // namespace mutoscope::h3
