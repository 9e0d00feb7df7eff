#pragma once

#include "commands.h"

namespace mutoscope::cli {

// The request as typed, with --prompt-file read, and the same on every rank.
Request with_prompt_and_seed(const Arguments& arguments);
// Runs --rewriter, and prints what it wrote. A dry run prints its plan, and keeps the prompt.
std::string expanded_prompt(const Arguments& arguments, const Request& request, const std::stop_token& stop);

}  // namespace mutoscope::cli
