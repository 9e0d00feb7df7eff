#pragma once

#include <stop_token>

#include "commands.h"
#include "flags.h"

// A command may start from a preset or a record, and the typed flags then go on top of it.
namespace mutoscope::cli {

void add_preset_flag(Flags& flags, Arguments& arguments);
// Call this after `add_preset_flag`.
void add_from_flag(Flags& flags, Arguments& arguments);

// The options and the request in `arguments` become the base's, with the typed rows on top.
void apply_base_setup(Command command, Arguments& arguments, const std::stop_token& stop);

}  // namespace mutoscope::cli
