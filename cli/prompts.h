#pragma once

#include "commands.h"

namespace mutoscope::cli {

// The result is the request as typed, with --prompt-file read. It is the same on every rank.
Request with_prompt_and_seed(Arguments arguments);
// The text of --prompt-file becomes the prompt, as if it had been typed.
void take_prompt_file(Arguments& arguments);
// The result has no byte order mark, and has Unix line ends. An empty file is refused.
std::string read_prompt_file(const std::string& path);
// The check refuses an output that would replace --prompt-file or --from, which the pipeline doesn't know of.
void check_not_a_source(const Arguments& arguments, const std::string& output);

}  // namespace mutoscope::cli
