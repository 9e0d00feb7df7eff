#pragma once

#include "commands.h"
#include "flags.h"

namespace mutoscope::cli {

// These flags name the run, and any of its files that have moved. The caller adds the flags for running.
void add_resume_flags(Flags& flags, Arguments& arguments);

int resume(const Arguments& typed, const std::stop_token& stop);

}  // namespace mutoscope::cli
