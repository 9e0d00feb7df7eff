#include "batch/sweep_text.h"

#include <algorithm>

#include "core/text.h"
#include "formats/file.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::string_view stripped(std::string_view text) { return unicode::strip(text, true, true); }

bool ends_a_value(std::string_view rest) {
  const size_t next = rest.find_first_not_of(' ');
  return next == kNowhere || rest[next] == ',';
}

// `text` opens with a quote or a bracket, and the result is where that closes. An apostrophe in a word closes nothing.
size_t closing_of(std::string_view text) {
  const bool is_a_list = text[0] == '[';
  int64_t depth = 0;
  for (size_t i = 1; i < text.size(); ++i) {
    if (is_a_list && text[i] == '[') ++depth;
    if (text[i] != (is_a_list ? ']' : text[0]) || (is_a_list && depth-- > 0)) continue;
    if (is_a_list || ends_a_value(text.substr(i + 1))) return i;
  }
  throw InputError(concat(quote(text), " has no closing ", is_a_list ? ']' : text[0], ". Add one at the value's end"));
}

}  // namespace

std::vector<std::string> split_values(std::string_view text) {
  std::vector<std::string> values;
  for (text = stripped(text); !text.empty(); text = unicode::strip(text, true, false)) {
    if (std::ssize(values) == kMostTakes)
      throw InputError(concat("a sweep has more than ", kMostTakes, " values. Split it into several batches"));
    const bool is_quoted = text[0] == '"' || text[0] == '\'';
    const size_t closing = is_quoted || text[0] == '[' ? closing_of(text) : 0;
    const size_t end = std::min(text.find(',', closing), text.size());
    values.emplace_back(is_quoted ? text.substr(1, closing - 1) : stripped(text.substr(0, end)));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return values;
}

Sweep parse_sweep(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == kNowhere || stripped(text.substr(0, equals)).empty())
    throw InputError(concat("the sweep ", quote(text), " needs a name and values, as in cfg-scale=3,5,7"));
  return {std::string(stripped(text.substr(0, equals))), split_values(text.substr(equals + 1))};
}

std::vector<std::string> prompts_in(std::string_view text) {
  std::vector<std::string> prompts;
  while (!text.empty()) {
    const size_t end = std::min(text.find('\n'), text.size());
    // Files that were joined have a byte order mark at the start of each.
    const std::string_view line = stripped(without_byte_order_mark(text.substr(0, end)));
    text.remove_prefix(std::min(end + 1, text.size()));
    if (line.empty()) continue;
    if (std::ssize(prompts) == kMostTakes)
      throw InputError(concat("there are more than ", kMostTakes, " prompts. Split them into several batches"));
    prompts.emplace_back(line);
  }
  return prompts;
}

}  // namespace mutoscope
