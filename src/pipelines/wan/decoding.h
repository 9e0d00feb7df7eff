#pragma once

#include "models/wan/config.h"
#include "pipelines/recipe.h"

namespace mutoscope::wan {

std::unique_ptr<Decoding> make_decoding(VaeConfig config, const Latents& latents);

}  // namespace mutoscope::wan
