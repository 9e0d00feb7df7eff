#include "families/magi/caption.h"

#include <algorithm>
#include <charconv>
#include <vector>

#include "core/regex.h"
#include "core/text.h"
#include "text/html.h"
#include "text/prompt.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

using Step = std::function<std::string(std::string_view)>;

// In the result, \b, \w, \s and \S mean what they do in Python, where a lone accent is not part of a word. The pattern
// must not have these escapes within brackets.
Regex as_in_python(std::string_view pattern) {
  constexpr std::string_view kWord = R"([\p{L}\p{N}_])";
  constexpr std::string_view kSpaces = R"(\p{Z}\t-\r\x1c-\x1f\x85)";
  return Regex(Regex(R"(\\.)").replace(pattern, [&](std::string_view escape) {
    switch (escape[1]) {
      case 'b': return concat("(?(?<=", kWord, ")(?!", kWord, ")|(?=", kWord, "))");
      case 'w': return std::string(kWord);
      case 's': return concat("[", kSpaces, "]");
      case 'S': return concat("[^", kSpaces, "]");
      default: return std::string(escape);
    }
  }));
}

Step rewrite(std::string_view pattern, Step with) {
  return [regex = as_in_python(pattern), with = std::move(with)](std::string_view text) {
    return regex.replace(text, with);
  };
}

Step change(std::string_view pattern, const char* to) {
  return rewrite(pattern, [to](std::string_view) { return to; });
}

Step drop(std::string_view pattern) { return change(pattern, ""); }

// The result is true if more bytes could complete `bytes` to a UTF-8 character.
bool starts_a_character(std::string bytes) {
  const size_t length = bytes.size();
  return unicode::characters(bytes.append(3, '\x80'))[0].bytes.size() > length;
}

// `run` is a series of %XX escapes. Invalid UTF-8 becomes U+FFFD, and a truncated character becomes only one.
std::string percent_decoded(std::string_view run) {
  std::string bytes;
  for (size_t at = 0; at < run.size(); at += 3) {
    uint8_t byte = 0;
    std::from_chars(run.begin() + at + 1, run.begin() + at + 3, byte, 16);
    bytes += static_cast<char>(byte);
  }
  std::string text;
  std::string unfinished;
  for (const unicode::Character c : unicode::characters(bytes)) {
    if (!unfinished.empty()) unfinished += c.bytes;
    if (!unfinished.empty() && starts_a_character(unfinished)) continue;
    unfinished = unicode::is_valid(c.bytes) ? "" : c.bytes;
    text += unicode::encode(c.code);
  }
  return text;
}

// Unlike a browser, BeautifulSoup takes only a whole entity name, and drops the semicolon after an unknown name.
std::string dereferenced(std::string_view reference) {
  if (reference == "&") return "";  // A lone "&" matches only before a final letter, as in "r&b".
  if (reference.ends_with(';')) reference.remove_suffix(1);
  std::string text = unescape_html(concat(reference, ";"));
  return text.size() > 1 && text.ends_with(';') ? std::string(reference) : text;
}

// Markup that nothing closes stays as text. Recent versions of Python would drop the rest of the prompt with it.
Step without_markup() {
  const std::string reference =
      R"(&(?:#[0-9]+|#x[0-9a-f]+)(?:;|(?=[^0-9a-f]))|&[a-z][-.a-z0-9]*(?:;|(?=[^a-z0-9]))|&(?=[a-z]\z))";
  const std::string attributes = R"((?:=[ \t\n]*+(?:"[^"]*+"|'[^']*+')|[^>])*+(?:>|\z))";
  const std::string code = concat(R"(<(script|style)(?=[ \t\n/>]))", attributes, R"((?<!/>)(?s:.*?)(?:</\1>|\z))");
  const std::string comment = R"(<!(?=--)(?s:.*?)(?:-->|\z))";
  const std::string tag = concat("</?[a-z]", attributes, R"(|<[/!?][^>]*+(?:>|\z))");
  return rewrite(concat(code, "|", comment, "|", tag, "|", reference),
                 [as_text = rewrite(reference, dereferenced)](std::string_view markup) {
                   if (markup[0] == '&') return dereferenced(markup);
                   return markup.ends_with('>') ? "" : as_text(markup);
                 });
}

// The last alternative only avoids a retry from each dot of a long name that is not a URL.
Step without_addresses(std::string_view scheme) {
  return drop(concat(R"(\b(?:)", scheme, R"(:(?:/{1,3}|[a-zA-Z0-9%]))",
                     R"(|[a-zA-Z0-9.-]+\.(?:com?|edu|gov|it|net|org|ru)[\p{L}\p{N}_/-]*\b/?(?!@))",  //
                     "|(?:(?!", scheme, ":)[a-zA-Z0-9.-])++(*SKIP)(*FAIL))"));
}

// A caption with more than three hyphens or underscores is taken for a file's name, such as a-cat-on-a_mat.
std::string split_if_joined(std::string_view text) {
  const auto joins = [](char c) { return c == '-' || c == '_'; };
  std::string result(text);
  if (std::ranges::count_if(text, joins) > 3) std::ranges::replace_if(result, joins, ' ');
  return result;
}

// The order matters, and so does each oddity: this is the text that the model has seen.
std::vector<Step> steps() {
  const std::string file_type = "(?:apk|bmp|eps|jpe?g|mp4|pdf|png|webp)";
  const Step trim = drop(R"(\A\s+|(?<!\s)\s++\z)");
  return {
      // Captions came from web pages and their addresses.
      change(R"(\+)", " "),
      rewrite("(?:%[0-9a-fA-F]{2})++", percent_decoded),
      trim,
      change(R"(\p{Cased}\p{Case_Ignorable}*+\KΣ(?!\p{Case_Ignorable}*+\p{Cased}))", "ς"),
      unicode::lowercase,
      change("<person>", "person"),
      without_addresses("https?"),
      without_addresses("www"),
      without_markup(),
      drop(R"(@\w+)"),
      drop(R"([\x{31c0}-\x{9fff}]+)"),  // The range runs from the CJK strokes to the unified ideographs.

      // All dashes become hyphens, and quotes become straight.
      change(R"([-\x{58a}\x{5be}\x{1400}\x{1806}\x{2010}-\x{2015}\x{2e17}\x{2e1a}\x{2e3a}\x{2e3b}\x{2e40})"
             R"(\x{301c}\x{3030}\x{30a0}\x{fe31}\x{fe32}\x{fe58}\x{fe63}\x{ff0d}]+)",
             "-"),
      change("[“”«»`´¨]", "\""),
      change("[‘’]", "'"),
      drop("&quot;?"),
      drop("&amp"),

      // Numbers and names that say nothing about the image are removed.
      change(R"(\d{1,3}(?:\.\d{1,3}){3})", " "),
      drop(R"(\d:\d\d\s+\z)"),
      change(R"(\\n)", " "),
      drop(R"(#\d{1,3}\b)"),
      drop(R"(#\d{5,}+\b)"),
      drop(R"(\b\d{6,}+\b)"),
      drop(R"((?<!\S)\S+\.)" + file_type),

      // Decorative punctuation is removed.
      change(R"(["']{2,})", "\""),
      change(R"(\.{2,})", " "),
      change(R"([()\[\]{}/|\\*#&@~§©®™•·º½¾¡¿]+)", " "),
      change(R"((?<!\s)\s+\.\s+)", " "),
      split_if_joined,
      repair_text,
      trim,

      // Product codes and shopping phrases are removed.
      drop(R"(\b[a-zA-Z]{1,3}\d{3,15}\b)"),
      drop(R"(\b[a-zA-Z]+\d+[a-zA-Z]+\b)"),
      drop(R"(\b\d+[a-zA-Z]+\d+\b)"),
      drop(R"((?:worldwide\s+)?(?:free\s+)?shipping)"),
      drop(R"((?:free\s)?download(?:\sfree)?)"),
      drop(R"(\bclick\s(?:for|on)\s\w+)"),
      drop(R"(\b)" + file_type + R"((?:\simages?)?)"),
      drop(R"(\bpage\s+\d+\b)"),
      change(R"(\b\d*+(?:[a-zA-Z]++\d++){2}[a-zA-Z\d]*+\b)", " "),
      drop(R"(\b\d++\.?\d*+[x×\x{445}]\d++(?:\.\d*)?\b)"),  // The pattern matches sizes, even with a Cyrillic x.

      // Spacing is normalized, and stray punctuation at either end is removed.
      change(R"(\b\s+:\s+)", ": "),
      rewrite(R"((?<=\D)[,./]\b)", [](std::string_view mark) { return concat(mark, " "); }),
      change(R"(\s+)", " "),
      rewrite(R"(\A["'].+["']\z)", [](std::string_view all) { return std::string(all.substr(1, all.size() - 2)); }),
      drop(R"(\A['_,:;-])"),
      drop(R"(['_,:+-]\z)"),
      drop(R"(\A\.\S+\z)"),
      trim,
  };
}

}  // namespace

std::string clean_caption(std::string_view prompt) {
  const std::vector<Step> all = steps();
  std::string text(prompt);
  for (int pass = 0; pass < 2; ++pass) {
    for (const Step& step : all) text = step(text);
  }
  return text;
}

}  // namespace mutoscope
