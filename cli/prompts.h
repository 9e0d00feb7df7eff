#pragma once

#include "commands.h"

namespace mutoscope::cli {

// The result is the request as typed, with --prompt-file read. It is the same on every rank.
Request with_prompt_and_seed(const Arguments& arguments);
// The result has no byte order mark, and has Unix line ends. An empty file is refused.
std::string read_prompt_file(const std::string& path);
void check_not_the_prompt_file(const Arguments& arguments, const std::string& output);

}  // namespace mutoscope::cli
