#pragma once

#include <stop_token>

#include "mutoscope/presets.h"
#include "settings/job_form.h"

namespace mutoscope {

// This is `changed`, with the rules that make a user's changes mean what they should over a preset:
// - A new model takes the place of the preset's transformers, or of all of its parts if it is not a single file.
// - The preset's size stands for an area, which takes the shape of a new image or clip.
// - A tag in a new prompt takes the place of the same LoRA in the preset.
// - A new clip sets the length and the rate.
Setup changed_preset(const Preset& preset, const Changes& changes, const std::stop_token& stop = {});

// The check refuses a request that lacks an input which the preset needs.
void check_needs(const Preset& preset, const Request& request);

}  // namespace mutoscope
