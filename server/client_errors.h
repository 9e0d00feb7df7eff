#pragma once

#include <functional>
#include <string>

#include "serve.h"

namespace mutoscope::server {

// A client gets the library's message with the names of its own fields, and with none of the server's folders.
// `job_folder` is empty for a message that is about no job.
std::string for_clients(const Message& message, const Config& config, const std::string& job_folder);

// An InputError from `work` becomes a Refusal in the words of `for_clients`, which names the field at fault.
void as_client_error(const Config& config, const std::string& job_folder, const std::function<void()>& work);

}  // namespace mutoscope::server
