#pragma once

#include <cstdint>
#include <sstream>
#include <string>
#include <string_view>

namespace mutoscope {

// Builds a message. <format> would do, but it doubles the time to compile a small file.
template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return std::move(text).str();
}

// "1.5 GB", in powers of ten.
std::string format_bytes(double bytes);
// "3.8 TFLOP"
std::string format_flops(double flops);
// Quotes text from a file for a message: cut short, and with no control characters.
std::string quote(std::string_view text);
// The C library's words for an errno value.
std::string system_message(int error_number);
std::string ascii_lowercase(std::string text);

}  // namespace mutoscope
