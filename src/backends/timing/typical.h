#pragma once

#include "backends/backend.h"
#include "backends/timing/workload.h"

namespace mutoscope {

// The result is in units a second, on a few recent cores or on a recent GPU.
double typical_rate(const Task& task, const Backend& backend);

// A trial of about this shape runs at the rate of any larger task. An axis of size 0 here is never made smaller.
std::array<int64_t, 7> usual_trial_shape(Task::Kind kind);

}  // namespace mutoscope
