#pragma once

#include <span>

#include "engine/planner.h"

namespace mutoscope {

// The result is how long a planned job would take on this back end, whose operations are timed for a second or two.
// `files` are the model's.
Report::Seconds estimate_seconds(const Plan& plan, const JobWork& work, Backend& backend,
                                 std::span<const std::string> files);

// The trials would take longer than a toy model's plan, so its estimate rests on typical rates.
bool is_too_small_to_time(const Plan& plan);

}  // namespace mutoscope
