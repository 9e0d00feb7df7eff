#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// All text is UTF-8.
namespace mutoscope::unicode {

struct Character {
  char32_t code;
  std::string_view bytes;
};

bool is_valid(std::string_view text);
// An invalid byte comes out as U+FFFD.
std::vector<Character> characters(std::string_view text);
std::string made_valid(std::string_view text);
// What a reader sees as single characters.
std::vector<std::string_view> graphemes(std::string_view text);
std::string encode(char32_t code);

bool is_space(char32_t code);
std::vector<std::string> split_at_spaces(std::string_view text);
std::string_view strip(std::string_view text, bool left, bool right);
std::string lowercase(std::string_view text);

enum class Form : uint8_t { nfc, nfd, nfkc, nfkd };
std::string normalize(std::string_view text, Form form);

}  // namespace mutoscope::unicode
