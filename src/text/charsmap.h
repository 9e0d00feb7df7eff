#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/json.h"

namespace mutoscope {

// SentencePiece's compiled normalisation rules, as tokenizer.json holds them in base64: a 32-bit length, a double-array
// trie of that many bytes, and the replacement strings that its leaves point to.
class Charsmap {
 public:
  explicit Charsmap(const Json& base64);

  std::string operator()(std::string_view text) const;

 private:
  std::optional<std::string_view> replacement_for_shortest_prefix(std::string_view key) const;

  std::vector<uint32_t> trie_;
  std::string replacements_;
};

}  // namespace mutoscope
