#pragma once

#include "commands.h"

namespace mutoscope::cli {

// `request` has its prompt, its seed and its output. The result is the exit status.
int generate_takes(const Arguments& arguments, const Request& request, const std::stop_token& stop);

}  // namespace mutoscope::cli
