#pragma once

#include "settings/job_form.h"

namespace mutoscope {

// This implements `setup_from`, for a front that knows which settings its user has given.
Setup remake_of(const std::string& video, Changes changes, const Observer& observer);

}  // namespace mutoscope
