#pragma once

#include <stop_token>

#include "mutoscope/error.h"

namespace mutoscope {

// Every long loop calls this, so that Ctrl-C ends it.
inline void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Cancelled("interrupted");
}

}  // namespace mutoscope
