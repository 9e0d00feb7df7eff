#pragma once

#include <iostream>

#include "core/text.h"

namespace mutoscope::server {

// The line goes to stderr in one write, so that threads don't mix their lines.
template <typename... Parts>
void log_line(const Parts&... parts) {
  std::cerr << concat(parts..., '\n');
}

}  // namespace mutoscope::server
