#pragma once

#include <vector>

#include "serve.h"
#include "settings/table.h"

namespace mutoscope::server {

// The result has the settings that a client may give and that the served model takes, in the table's order. `usual` is
// a job that the model accepts, though its images need not exist.
std::vector<const Setting*> taken_settings(const Config& config, const Request& usual);

// The served model has one transformer, or two experts.
int64_t expert_count(const Config& config);

}  // namespace mutoscope::server
