#include "text/normalizer.h"

#include <map>
#include <utility>

#include "core/regex.h"
#include "core/text.h"
#include "mutoscope/error.h"
#include "text/byte_level.h"
#include "text/charsmap.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

// Replacements that feed each other could double a text at every stage.
constexpr size_t kLongestText = size_t{1} << 24;

void check_growth(size_t bytes) {
  if (bytes > kLongestText)
    throw InputError("the tokenizer's normalizer makes the text absurdly long. Check tokenizer.json");
}

std::string unchanged(std::string_view text) { return std::string(text); }

Normalizer read_replace(const Json& description) {
  const Json pattern = description["pattern"];
  const Regex regex =
      pattern["Regex"] ? Regex(pattern["Regex"].string()) : Regex(pattern["String"].string(), Regex::Syntax::literal);
  return [regex, content = description["content"].string()](std::string_view text) {
    size_t bytes = text.size();
    return regex.replace(text, [&](std::string_view) {
      check_growth(bytes += content.size());
      return content;
    });
  };
}

PreTokenizer chain(std::vector<PreTokenizer> stages) {
  return [stages = std::move(stages)](const std::string& text, bool first) {
    std::vector<std::string> words{text};
    for (const PreTokenizer& stage : stages) {
      std::vector<std::string> pieces;
      for (size_t i = 0; i < words.size(); ++i)
        std::ranges::move(stage(words[i], first && i == 0), std::back_inserter(pieces));
      words = std::move(pieces);
    }
    return words;
  };
}

std::vector<std::string> split_at_spaces(const std::string& text, bool /*first*/) {
  return unicode::split_at_spaces(text);
}

// Qwen's: each match is a word, and so is whatever lies between two.
PreTokenizer isolating(const Regex& regex) {
  return [regex](const std::string& text, bool /*first*/) {
    std::vector<std::string> words;
    const char* rest = text.data();
    const auto end_word = [&](const char* end) {
      if (end > rest) words.emplace_back(std::exchange(rest, end), end);
    };
    regex.replace(text, [&](std::string_view match) {
      end_word(match.begin());
      end_word(match.end());
      return "";
    });
    end_word(text.data() + text.size());
    return words;
  };
}

PreTokenizer read_byte_level(const Json& description) {
  description["add_prefix_space"].require(false);
  if (description["use_regex"].boolean_or(true)) description["use_regex"].refuse("must be false");
  return [](const std::string& text, bool /*first*/) { return std::vector{to_byte_alphabet(text)}; };
}

// Or Gemma's, where each word ends with the separator.
PreTokenizer read_split(const Json& description) {
  description["invert"].require(false);
  if (description["behavior"].string_or("") == "Isolated")
    return isolating(Regex(description["pattern"]["Regex"].string()));
  description["behavior"].require("MergedWithPrevious");
  const std::string separator = description["pattern"]["String"].string();
  if (separator.empty()) description["pattern"].refuse("must not be empty");
  return [separator](const std::string& text, bool /*first*/) {
    std::vector<std::string> words;
    for (size_t start = 0; start < text.size(); start += words.back().size()) {
      words.push_back(
          text.substr(start, std::min(text.find(separator, start), text.size()) + separator.size() - start));
    }
    return words;
  };
}

// Spaces become a visible mark, which starts each word.
PreTokenizer read_metaspace(const Json& description) {
  const std::string mark = description["replacement"].string();
  if (unicode::characters(mark).size() != 1) description["replacement"].refuse("must be one character");
  const std::string scheme =
      description["add_prefix_space"].boolean_or(true) ? description["prepend_scheme"].string_or("always") : "never";
  return [mark, scheme, split = description["split"].boolean_or(true)](const std::string& text, bool first) {
    std::vector<std::string> words;
    for (const unicode::Character c : unicode::characters(text)) {
      const bool is_mark = c.code == ' ' || c.bytes == mark;
      if (words.empty() || (is_mark && split)) {
        const bool prepends = words.empty() && !is_mark && (scheme == "always" || (scheme == "first" && first));
        words.push_back(prepends ? mark : "");
      }
      words.back() += is_mark ? std::string_view(mark) : c.bytes;
    }
    return words;
  };
}

}  // namespace

Normalizer read_normalizer(const Json& description) {
  using unicode::Form;
  const std::map<std::string, Form> forms{
      {"NFC", Form::nfc}, {"NFD", Form::nfd}, {"NFKC", Form::nfkc}, {"NFKD", Form::nfkd}};
  if (!description) return unchanged;
  const std::string type = description["type"].string();
  if (forms.contains(type))
    return [form = forms.at(type)](std::string_view text) { return unicode::normalize(text, form); };
  if (type == "Lowercase") return unicode::lowercase;
  if (type == "Replace") return read_replace(description);
  if (type == "Precompiled") {
    const Json rules = description["precompiled_charsmap"];
    return rules.string_or("").empty() ? Normalizer(unchanged) : Charsmap(rules);
  }
  if (type == "Strip") {
    return [left = description["strip_left"].boolean(), right = description["strip_right"].boolean()](
               std::string_view text) { return std::string(unicode::strip(text, left, right)); };
  }
  if (type == "Prepend") {
    return [prefix = description["prepend"].string()](std::string_view text) {
      return text.empty() ? "" : concat(prefix, text);
    };
  }
  if (type != "Sequence") description["type"].refuse(concat("is ", quote(type), ", which is not supported"));
  std::vector<Normalizer> stages;
  for (const Json& stage : description["normalizers"].items()) stages.push_back(read_normalizer(stage));
  return [stages](std::string_view text) {
    std::string result(text);
    for (const Normalizer& stage : stages) {
      result = stage(result);
      check_growth(result.size());
    }
    return result;
  };
}

PreTokenizer read_pre_tokenizer(const Json& description) {
  if (!description) return chain({});
  const std::string type = description["type"].string();
  if (type == "WhitespaceSplit") return split_at_spaces;
  if (type == "Split") return read_split(description);
  if (type == "ByteLevel") return read_byte_level(description);
  if (type == "Metaspace") return read_metaspace(description);
  if (type != "Sequence") description["type"].refuse(concat("is ", quote(type), ", which is not supported"));
  std::vector<PreTokenizer> stages;
  for (const Json& stage : description["pretokenizers"].items()) stages.push_back(read_pre_tokenizer(stage));
  return chain(std::move(stages));
}

PreTokenizer after_splitting_at_spaces(PreTokenizer next) { return chain({split_at_spaces, std::move(next)}); }

}  // namespace mutoscope
