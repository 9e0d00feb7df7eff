#pragma once

#include "video.h"

namespace mutoscope::server {

// The result is the reply to GET /v1/settings, from which a client can build a form. `usual` is a job that the model
// accepts, and `defaults` has the settings that such a job gets.
ordered_json describe_form(const Config& config, const Request& usual, const ordered_json& defaults);

}  // namespace mutoscope::server
