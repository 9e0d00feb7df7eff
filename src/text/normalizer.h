#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace mutoscope {

// The two stages of tokenizer.json that come before its model. An absent one changes nothing, and an unknown kind is
// refused.
using Normalizer = std::function<std::string(std::string_view text)>;
// `first` says that the text starts the whole input.
using PreTokenizer = std::function<std::vector<std::string>(const std::string& text, bool first)>;

Normalizer read_normalizer(const Json& description);
PreTokenizer read_pre_tokenizer(const Json& description);
// Splits at white space before anything else.
PreTokenizer after_splitting_at_spaces(PreTokenizer next);

}  // namespace mutoscope
