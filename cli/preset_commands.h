#pragma once

#include "commands.h"
#include "lora_flags.h"

namespace mutoscope::cli {

// This adds `presets` and `download`.
void add_preset_commands(const AddCommand& add_command, Arguments& arguments);

}  // namespace mutoscope::cli
