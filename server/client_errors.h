#pragma once

#include <string>

#include "serve.h"

namespace mutoscope::server {

// A client gets the library's message with the names of its own fields, and with none of the server's folders.
// `job_folder` is empty for a message that is about no job.
std::string for_clients(const Message& message, const Config& config, const std::string& job_folder);

// The result is the field that the message blames, or empty if there is none.
std::string field_at_fault(const Message& message, const std::string& job_folder);

}  // namespace mutoscope::server
