#pragma once

#include <string>

#include "mutoscope/setup.h"

namespace mutoscope {

/// `stopped_job` returns the job of the run that was writing `output`, which may also be the path of that run's state.
/// Request::resume is set in the result, so `generate_once(job.options, job.request)` finishes the run. If several runs
/// have left states, the latest counts. A missing or damaged state throws an InputError.
Setup stopped_job(const std::string& output);

}  // namespace mutoscope
