#pragma once

#include <stop_token>
#include <string>
#include "model_files/family.h"

namespace mutoscope {

// The result is a few newline-terminated lines that say what a weight file or a model's folder is, and which flag takes
// it. Only the headers are read.
std::string describe_model(const std::string& path, Families families, const std::stop_token& stop = {});

}  // namespace mutoscope
