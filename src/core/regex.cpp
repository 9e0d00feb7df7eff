#include "core/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

PCRE2_SPTR units_of(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()); }

[[noreturn]] void fail(const std::string& pattern, int error) {
  std::array<char, 256> message{};
  pcre2_get_error_message(error, reinterpret_cast<PCRE2_UCHAR*>(message.data()), message.size());
  throw InputError(concat("the regular expression ", quote(pattern), " fails: ", message.data()));
}

}  // namespace

Regex::Regex(std::string pattern, Syntax syntax) : pattern_(std::move(pattern)) {
  const uint32_t options =
      PCRE2_UTF | (syntax == Syntax::literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C);
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(units_of(pattern_), pattern_.size(), options, &error, &offset, nullptr);
  if (code == nullptr) fail(pattern_, error);
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
}

bool Regex::is_in(std::string_view text) const {
  bool found = false;
  replace(text, [&found](std::string_view) {
    found = true;
    return "";
  });
  return found;
}

std::string Regex::replace(std::string_view text, const std::function<std::string(std::string_view)>& with) const {
  const auto* code = static_cast<const pcre2_code*>(code_.get());
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create_from_pattern(code, nullptr), pcre2_match_data_free);
  std::string result;
  size_t position = 0;
  while (true) {
    // The first search checks all of the text's encoding. Doing so each time would be quadratic.
    const uint32_t options = PCRE2_NOTEMPTY | (position > 0 ? PCRE2_NO_UTF_CHECK : 0);
    const int status = pcre2_match(code, units_of(text), text.size(), position, options, match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) return result.append(text.substr(position));
    if (status < 0) fail(pattern_, status);
    const size_t* span = pcre2_get_ovector_pointer(match.get());
    result.append(text.substr(position, span[0] - position)).append(with(text.substr(span[0], span[1] - span[0])));
    position = span[1];
  }
}

std::string escape_for_regex(std::string_view text) {
  return Regex(R"([\\^$.|?*+()\[\]{}])").replace(text, [](std::string_view special) { return concat("\\", special); });
}

}  // namespace mutoscope
