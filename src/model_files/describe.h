#pragma once

#include <stop_token>
#include <string>
#include "model_files/family.h"

namespace mutoscope {

// A few lines, each with its newline, that say what a file of weights or a model's folder is and which flag takes it.
// Reads the headers alone.
std::string describe_model(const std::string& path, Families families, const std::stop_token& stop = {});

}  // namespace mutoscope
