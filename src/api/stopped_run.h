#pragma once

#include <stop_token>

#include "mutoscope/resume.h"

namespace mutoscope {

// A StoppedRun adds to a stopped job how its ranks were split.
struct StoppedRun {
  Setup job;
  int64_t ranks;
  int64_t guidance_ranks;
  int64_t sequence_ranks;
};

StoppedRun stopped_run(const std::string& output, const std::stop_token& stop);

}  // namespace mutoscope
