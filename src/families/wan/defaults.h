#pragma once

#include "families/wan/settings.h"
#include "model_files/labels.h"

// These are the settings that upstream runs each Wan model with.
namespace mutoscope::wan {

// 480 or 720, for a Wan 2.1 image-to-video model whose label says so.
std::optional<Clue<int64_t>> trained_height_of(const Variant& variant);

// A diffusers folder doesn't record these. A demo's are in its index.
Request defaults_of(const Variant& variant);
// For a model that comes with no diffusers scheduler. `sized` has the video's size.
double upstream_shift(const Variant& variant, const Request& sized);
std::string negative_prompt_of(const Variant& variant);

}  // namespace mutoscope::wan
