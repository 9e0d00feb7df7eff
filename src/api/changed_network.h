#pragma once

#include <string>

#include "mutoscope/setup.h"
#include "settings/record.h"

namespace mutoscope {

// The result names a network whose weights are not the recorded ones, or is empty. Nothing is downloaded, so of a model
// with a name on Hugging Face, only the transformers and the text encoder that come from this machine are checked.
std::string changed_network(const Options& options, const ModelStamp& model);

}  // namespace mutoscope
