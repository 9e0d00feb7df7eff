#pragma once

#include <string>

#include "mutoscope/pipeline.h"

namespace mutoscope::server {

// The result is a PNG of at most 512 pixels a side.
std::string thumbnail_of(const Frame& frame);

}  // namespace mutoscope::server
