#pragma once

#include "http.h"

namespace mutoscope::server {

// Throws a Refusal for a request that another site's page has sent, or that lacks the key, if there is one.
void check_access(const HttpRequest& request, const std::string& key, const std::string& listen_ip);
// Whether only this machine can reach the address.
bool is_loopback(const std::string& ip);

}  // namespace mutoscope::server
