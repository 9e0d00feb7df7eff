#pragma once

#include <optional>

#include "formats/json.h"
#include "model_files/network_format.h"

// What a diffusers folder says of a whole model, for weights that come without one.
namespace mutoscope::parts {

// The part of model_index.json that follows from a Wan transformer's config.
Config wan_index(const Json& transformer);
// It has no shift, since the makers' depends on the video's size.
Config wan_scheduler();

// What an LTX transformer's path alone says, if anything.
std::optional<bool> is_named_distilled(const std::string& path);
Config ltx_scheduler(bool distilled);

}  // namespace mutoscope::parts
