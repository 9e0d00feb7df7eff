#pragma once

#include <optional>

#include "formats/json.h"
#include "pipelines/parts/kind.h"

// What a diffusers folder says of a whole model, for weights that come without one.
namespace mutoscope::parts {

// The part of model_index.json that follows from a Wan transformer's config.
Config wan_index(const Json& transformer);
// With the shift of diffusers' folder for that model.
Config wan_scheduler(const Json& transformer);

// Nothing but a file's name tells the distilled transformer from the dev one, and it may not say.
std::optional<bool> is_named_distilled(const std::string& path);
Config ltx_scheduler(bool distilled);

}  // namespace mutoscope::parts
