#pragma once

#include "families/wan/settings.h"
#include "model_files/labels.h"

// These are the settings that upstream runs each Wan model with.
namespace mutoscope::wan {

// The result is 480 or 720 for a Wan 2.1 image-to-video model whose label gives a height, and is otherwise empty.
std::optional<Clue<int64_t>> trained_height_of(const Variant& variant);

// A diffusers folder doesn't record these defaults. A demo model has its own in model_index.json.
Request defaults_of(const Variant& variant);
// This shift applies to a model that comes with no diffusers scheduler. `sized` has the video's size.
double upstream_shift(const Variant& variant, const Request& sized);
std::string negative_prompt_of(const Variant& variant);

}  // namespace mutoscope::wan
