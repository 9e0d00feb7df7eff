#include "text/html.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "core/regex.h"
#include "core/text.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

// " NAME=CODE,CODE" for each entity, in hexadecimal, with a space at the end too.
constexpr std::string_view kEntities =
#include "text/html_entities.inc"
    ;

// Browsers read the numbers 128 to 159 as Windows-1252.
constexpr std::array<char32_t, 32> kWindows1252{0x20ac, 0x81,   0x201a, 0x192,  0x201e, 0x2026, 0x2020, 0x2021,
                                                0x2c6,  0x2030, 0x160,  0x2039, 0x152,  0x8d,   0x17d,  0x8f,
                                                0x90,   0x2018, 0x2019, 0x201c, 0x201d, 0x2022, 0x2013, 0x2014,
                                                0x2dc,  0x2122, 0x161,  0x203a, 0x153,  0x9d,   0x17e,  0x178};

// `digits` follows "&#".
std::string numbered(std::string_view digits) {
  const bool hexadecimal = digits[0] == 'x' || digits[0] == 'X';
  uint32_t code = 0;  // stays 0 if it overflows
  std::from_chars(digits.begin() + (hexadecimal ? 1 : 0), digits.end(), code, hexadecimal ? 16 : 10);
  if (code >= 0x80 && code <= 0x9f) return unicode::encode(kWindows1252[code - 0x80]);
  if (code == 0 || (code >= 0xd800 && code <= 0xdfff) || code > 0x10ffff) return "\ufffd";
  const bool control = code <= 0x08 || code == 0x0b || (code >= 0x0e && code <= 0x1f) || code == 0x7f;
  const bool noncharacter = (code >= 0xfdd0 && code <= 0xfdef) || (code & 0xfffe) == 0xfffe;
  return control || noncharacter ? "" : unicode::encode(code);
}

std::optional<std::string> entity(std::string_view name) {
  const size_t found = kEntities.find(concat(" ", name, "="));
  if (found == std::string::npos) return std::nullopt;
  std::string text;
  const char* separator = &kEntities[found + name.size() + 1];
  while (*separator != ' ') {
    uint32_t code = 0;
    separator = std::from_chars(separator + 1, kEntities.end(), code, 16).ptr;
    text += unicode::encode(code);
  }
  return text;
}

// `name` follows "&".
std::string named(std::string_view name) {
  if (const auto text = entity(name)) return *text;
  // Old entities such as &amp need no semicolon, so one may be just the start of the name.
  constexpr size_t kLongestOldName = 6;
  for (size_t length = std::min(name.size(), kLongestOldName); length >= 2; --length) {
    if (const auto text = entity(name.substr(0, length))) return concat(*text, name.substr(length));
  }
  return concat("&", name);
}

}  // namespace

std::string unescape_html(std::string_view text) {
  return Regex("&(#[0-9]+|#[xX][0-9a-fA-F]+|[0-9a-zA-Z]{1,32});?").replace(text, [](std::string_view reference) {
    return reference[1] == '#' ? numbered(reference.substr(2)) : named(reference.substr(1));
  });
}

}  // namespace mutoscope
