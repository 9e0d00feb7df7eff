#pragma once

#include <string>
#include <utility>

#include "mutoscope/error.h"

namespace mutoscope::server {

// An answer in OpenAI's error form.
class Refusal : public Error {
 public:
  Refusal(int http_status, std::string short_code, const std::string& message, std::string field = "")
      : Error(message), status(http_status), code(std::move(short_code)), param(std::move(field)) {}

  int status;
  std::string code;
  std::string param;  // the field at fault, if one is
};

[[noreturn]] inline void refuse_field(const std::string& field, const std::string& message) {
  throw Refusal(400, "invalid_value", message, field);
}

}  // namespace mutoscope::server
