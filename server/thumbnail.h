#pragma once

#include <string>

#include "mutoscope/pipeline.h"

namespace mutoscope::server {

// A PNG, of at most 512 pixels each way.
std::string thumbnail_of(const Frame& frame);

}  // namespace mutoscope::server
