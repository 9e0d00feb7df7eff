#pragma once

#include <map>

#include "http.h"
#include "video.h"

namespace mutoscope::server {

// Fields holds what a client has posted, as JSON or as a form.
struct Fields {
  ordered_json values = ordered_json::object();
  std::map<std::string, std::vector<std::string>> uploads;  // Each setting that names files maps to their bytes.
};

// `read_fields` throws a Refusal for a body that is neither JSON nor a form.
Fields read_fields(const HttpRequest& request);

}  // namespace mutoscope::server
