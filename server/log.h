#pragma once

#include <iostream>

#include "core/text.h"

namespace mutoscope::server {

// One line on stderr, written at once so that threads don't mix theirs.
template <typename... Parts>
void log_line(const Parts&... parts) {
  std::cerr << concat(parts..., '\n');
}

}  // namespace mutoscope::server
