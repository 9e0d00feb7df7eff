#pragma once

#include <memory>

#include "families/h3/prompt.h"
#include "families/h3/settings.h"

namespace mutoscope::h3 {

// `noise` holds any noise from --inputs.
std::unique_ptr<Job> make_job(Settings settings, std::vector<Condition> conditions, Prompt prompt, Latents noise);

}  // namespace mutoscope::h3
