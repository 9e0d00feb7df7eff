#pragma once

#include "commands.h"

namespace mutoscope::cli {

// The result is the request as typed, with --prompt-file read. It is the same on every rank.
Request with_prompt_and_seed(const Arguments& arguments);
}  // namespace mutoscope::cli
