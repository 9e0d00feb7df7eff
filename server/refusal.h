#pragma once

#include <string>
#include <utility>

#include "mutoscope/error.h"

namespace mutoscope::server {

// A Refusal becomes a reply in OpenAI's error form.
class Refusal : public Error {
 public:
  Refusal(int http_status, std::string short_code, const std::string& message, std::string field = "")
      : Error(message), status(http_status), code(std::move(short_code)), param(std::move(field)) {}

  int status;
  std::string code;
  std::string param;  // `param` names the field at fault, if there is one.
};

[[noreturn]] inline void refuse_field(const std::string& field, const std::string& message) {
  throw Refusal(400, "invalid_value", message, field);
}

[[noreturn]] inline void refuse_while_stopping() {
  throw Refusal(503, "server_stopping", "the server is stopping. Try again when it is back");
}

}  // namespace mutoscope::server
