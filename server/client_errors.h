#pragma once

#include <string>

#include "serve.h"

namespace mutoscope::server {

// The library's messages call settings by their flags, and files by their paths. A client gets the names of the fields
// instead, and none of the server's folders.
std::string for_clients(std::string message, const Config& config, const std::string& job_folder);

}  // namespace mutoscope::server
