#pragma once

#include "engine/recipe.h"
#include "families/wan/networks/config.h"

namespace mutoscope::wan {

std::unique_ptr<Decoding> make_decoding(VaeConfig config, const Latents& latents);

}  // namespace mutoscope::wan
