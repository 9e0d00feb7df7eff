#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "mutoscope/error.h"

namespace mutoscope::unicode {
namespace {

constexpr char32_t kReplacement = 0xfffd;

const utf8proc_uint8_t* bytes_of(std::string_view text) {
  return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

}  // namespace

bool is_valid(std::string_view text) {
  return std::ranges::none_of(characters(text),
                              [](Character c) { return c.code == kReplacement && c.bytes.size() == 1; });
}

std::vector<Character> characters(std::string_view text) {
  std::vector<Character> result;
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes_of(text), std::ssize(text), &code);
    result.push_back(length > 0 ? Character{static_cast<char32_t>(code), text.substr(0, length)}
                                : Character{kReplacement, text.substr(0, 1)});
    text.remove_prefix(result.back().bytes.size());
  }
  return result;
}

std::string made_valid(std::string_view text) {
  std::string valid;
  for (const Character character : characters(text)) valid += encode(character.code);
  return valid;
}

std::vector<std::string_view> graphemes(std::string_view text) {
  std::vector<std::string_view> result;
  utf8proc_int32_t state = 0;
  utf8proc_int32_t previous = 0;
  for (const Character c : characters(text)) {
    const auto code = static_cast<utf8proc_int32_t>(c.code);
    if (result.empty() || utf8proc_grapheme_break_stateful(previous, code, &state)) {
      result.push_back(c.bytes);
    } else {
      result.back() = {result.back().data(), result.back().size() + c.bytes.size()};
    }
    previous = code;
  }
  return result;
}

std::string encode(char32_t code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const utf8proc_ssize_t length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  return {bytes.begin(), bytes.begin() + length};
}

bool is_space(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::vector<std::string> split_at_spaces(std::string_view text) {
  std::vector<std::string> words;
  bool in_word = false;
  for (const Character c : characters(text)) {
    if (!in_word && !is_space(c.code)) words.emplace_back();
    in_word = !is_space(c.code);
    if (in_word) words.back() += c.bytes;
  }
  return words;
}

std::string_view strip(std::string_view text, bool left, bool right) {
  const std::vector<Character> all = characters(text);
  size_t first = 0;
  size_t last = all.size();
  while (left && first < last && is_space(all[first].code)) text.remove_prefix(all[first++].bytes.size());
  while (right && first < last && is_space(all[last - 1].code)) text.remove_suffix(all[--last].bytes.size());
  return text;
}

std::string lowercase(std::string_view text) {
  std::string result;
  for (const Character c : characters(text)) {
    // The dotted capital I is the one letter whose lower case is two characters.
    result += c.code == 0x130 ? "i\u0307" : encode(utf8proc_tolower(static_cast<utf8proc_int32_t>(c.code)));
  }
  return result;
}

std::string normalize(std::string_view text, Form form) {
  int options = UTF8PROC_STABLE | (form == Form::nfc || form == Form::nfkc ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE);
  if (form == Form::nfkc || form == Form::nfkd) options |= UTF8PROC_COMPAT;
  utf8proc_uint8_t* result = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(bytes_of(text), std::ssize(text), &result, static_cast<utf8proc_option_t>(options));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(result, std::free);
  if (length < 0) throw InputError(std::string("the text can't be normalised: ") + utf8proc_errmsg(length));
  return {result, result + length};
}

}  // namespace mutoscope::unicode
