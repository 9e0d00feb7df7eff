#pragma once

#include <string>
#include <vector>

#include "mutoscope/setup.h"

namespace mutoscope {

// The result lists the files that a take may read, those in its folders included. A name on Hugging Face has none.
std::vector<std::string> files_read_by(const Setup& setup);

}  // namespace mutoscope
