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
// 64 bits of FNV-1a in hexadecimal. Unlike std::hash it is the same in every build, so it can be stored.
std::string digest(std::string_view bytes);
// Quotes text so that a shell takes it as one word, just as it is.
std::string shell_word(std::string_view text);
std::string ascii_lowercase(std::string text);

}  // namespace mutoscope
