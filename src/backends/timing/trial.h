#pragma once

#include <functional>

#include "backends/backend.h"
#include "backends/timing/workload.h"

namespace mutoscope {

// The result runs the task once on made-up data, which it holds. It is empty for work that no back end does.
std::function<void()> trial_of(const Task& task, Backend& backend);

// A trial takes about this much memory.
double trial_bytes(const Task& task);

}  // namespace mutoscope
