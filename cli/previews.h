#pragma once

#include "commands.h"

namespace mutoscope::cli {

class Flags;

void add_preview_flags(Flags& flags, Arguments& arguments);

// If the user has asked for previews, `observer` now writes them. Its notes must already have somewhere to go.
void write_previews(const Arguments& arguments, Observer& observer);

}  // namespace mutoscope::cli
