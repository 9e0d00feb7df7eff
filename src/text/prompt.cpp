#include "text/prompt.h"

#include "core/regex.h"
#include "text/html.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

bool within(char32_t code, char32_t first, char32_t last) { return code >= first && code <= last; }

std::string fixed(unicode::Character c) {
  const char32_t code = c.code;
  const bool control = code <= 0x08 || code == 0x0b || within(code, 0x0e, 0x1f) || code == 0x7f ||
                       within(code, 0x206a, 0x206f) || code == 0xfeff || within(code, 0xfff9, 0xfffc);
  if (control) return "";
  if (code == 0x2bc || within(code, 0x2018, 0x201b)) return "'";
  if (within(code, 0x201c, 0x201f)) return "\"";
  if (code == 0x149) return "'n";
  if (code == 0xfb05) return "\u017ft";
  const bool ligature = within(code, 0x132, 0x133) || within(code, 0x1c4, 0x1cc) || within(code, 0x1f1, 0x1f3) ||
                        within(code, 0xfb00, 0xfb06);
  // Among these are the full-width commas of Chinese prompts.
  const bool other_width = within(code, 0xff01, 0xffef);
  return ligature || other_width ? unicode::normalize(c.bytes, unicode::Form::nfkc) : std::string(c.bytes);
}

std::string fixed(std::string_view text) {
  const std::string plain = Regex("\x1b\\[[0-9;]*[a-zA-Z]").replace(text, [](std::string_view) { return ""; });
  std::string result;
  for (const unicode::Character c : unicode::characters(plain)) result += fixed(c);
  return unicode::normalize(result, unicode::Form::nfc);
}

}  // namespace

std::string repair_text(std::string_view text) {
  // ftfy unescapes too, so its fixes also reach what the references stand for.
  return fixed(unescape_html(unescape_html(fixed(text))));
}

std::string clean_prompt(std::string_view prompt) {
  const std::string text = repair_text(prompt);
  std::string cleaned;
  for (const std::string& word : unicode::split_at_spaces(text)) cleaned += (cleaned.empty() ? "" : " ") + word;
  return cleaned;
}

}  // namespace mutoscope
