#pragma once

#include <map>

#include "http.h"
#include "video.h"

namespace mutoscope::server {

// What a client has posted, whether as JSON or as a form.
struct Fields {
  ordered_json values = ordered_json::object();
  std::map<std::string, std::string> uploads;  // the bytes for each setting that names a file
};

// Throws a Refusal for a body that is neither.
Fields read_fields(const HttpRequest& request);

}  // namespace mutoscope::server
