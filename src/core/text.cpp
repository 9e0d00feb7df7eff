#include "core/text.h"

#include <array>
#include <iomanip>
#include <system_error>

namespace mutoscope {
namespace {

std::string with_si_prefix(double value, std::string_view unit) {
  constexpr std::array kPrefixes{"", "k", "M", "G", "T", "P", "E"};
  size_t power = 0;
  for (; value >= 999.5 && power + 1 < kPrefixes.size(); ++power) value /= 1000;
  return concat(std::setprecision(3), value, " ", kPrefixes[power], unit);
}

}  // namespace

std::string format_bytes(double bytes) { return with_si_prefix(bytes, "B"); }

std::string format_flops(double flops) { return with_si_prefix(flops, "FLOP"); }

std::string quote(std::string_view text) {
  constexpr size_t kLongest = 160;
  std::string shown(text.substr(0, kLongest));
  for (char& c : shown) {
    if (static_cast<unsigned char>(c) < ' ' || c == '\x7f') c = '?';
  }
  return "'" + shown + (text.size() > kLongest ? "...'" : "'");
}

std::string system_message(int error_number) { return std::generic_category().message(error_number); }

std::string digest(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (const char c : bytes) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return concat(std::hex, hash);
}

std::string shell_word(std::string_view text) {
  if (text.find_first_of("\"$`\\!") == std::string_view::npos) return concat('"', text, '"');
  std::string word = "'";
  for (const char c : text) word += c == '\'' ? R"('\'')" : std::string(1, c);
  return word + "'";
}

std::string ascii_lowercase(std::string text) {
  for (char& c : text) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return text;
}

}  // namespace mutoscope
