#pragma once

#include <memory>

#include "families/h3/prompt.h"
#include "families/h3/settings.h"

namespace mutoscope::h3 {

// `noise` holds any noise from --inputs.
std::unique_ptr<Job> make_job(Settings settings, std::vector<Condition> conditions, std::vector<Prompt> prompts,
                              Latents noise, const ModelFolder& model);

}  // namespace mutoscope::h3
