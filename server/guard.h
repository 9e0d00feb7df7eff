#pragma once

#include "http.h"

namespace mutoscope::server {

// A Refusal is thrown if another site's page has sent the request, or if the server has a key that the request lacks.
void check_access(const HttpRequest& request, const std::string& key, const std::string& listen_ip);
// The result is true if only this machine can reach the address.
bool is_loopback(const std::string& ip);

}  // namespace mutoscope::server
