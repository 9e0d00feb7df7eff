#pragma once

#include "commands.h"

namespace mutoscope::cli {

// The request as typed, with --prompt-file read, and the same on every rank.
Request with_prompt_and_seed(const Arguments& arguments);
}  // namespace mutoscope::cli
