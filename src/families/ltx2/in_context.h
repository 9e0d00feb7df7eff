#pragma once

#include "engine/recipe.h"

namespace mutoscope::ltx2 {

// The result is how many times smaller than the video its references are, as the IC-LoRAs' metadata says. LoRAs that
// disagree are refused, and references and LoRAs that lack each other get a note.
int64_t reference_downscale(const Request& request, std::span<const LabelledLora> loras, const NoteSink& note);

}  // namespace mutoscope::ltx2
