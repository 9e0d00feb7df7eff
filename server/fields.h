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
// OpenAI's POST /v1/videos/extensions has the video to extend in `video`, as a file or as an object with its id.
Fields read_fields_of_extension(HttpRequest request);

// The result is discarded if `text` is not JSON. Too many values, or too deep a nesting, throw a Refusal.
ordered_json shallow_json_in(std::string_view text);
bool is_utf8(std::string_view text);

}  // namespace mutoscope::server
