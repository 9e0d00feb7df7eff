#pragma once

#include "model_files/assembly.h"

namespace mutoscope::h3 {

// Upstream has a folder for each task, such as FL2VA/, whose index has this class.
constexpr std::string_view kUpstreamClass = "MiniMaxH3Pipeline";

// In upstream's folder, this reads the transformer and the VAEs as it would single files.
void complete(Assembly& assembly);

}  // namespace mutoscope::h3
