#pragma once

#include <list>
#include <map>

#include "http.h"
#include "video.h"

namespace mutoscope::server {

// Fields holds what a client has posted, as JSON or as a form.
struct Fields {
  ordered_json values = ordered_json::object();
  // Each setting that names files maps to their bytes, which lie in the request or in `decoded`.
  std::map<std::string, std::vector<std::string_view>> uploads;
  std::list<std::string> decoded;
};

// `read_fields` throws a Refusal for a body that is neither JSON nor a form.
Fields read_fields(const HttpRequest& request);

}  // namespace mutoscope::server
