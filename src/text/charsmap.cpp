#include "text/charsmap.h"

#include <cstring>

#include "text/base64.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

std::string decode_base64(const Json& field) {
  std::optional<std::string> bytes = from_base64(field.string());
  if (!bytes) field.refuse("is not base64");
  return *std::move(bytes);
}

// The fields of one unit of the trie.
uint32_t label_of(uint32_t unit) { return unit & 0x800000ffU; }
bool has_leaf(uint32_t unit) { return (unit & 0x100) != 0; }
uint32_t offset_of(uint32_t unit) { return (unit >> 10) << ((unit & 0x200) != 0 ? 8 : 0); }
uint32_t value_of(uint32_t leaf) { return leaf & 0x7fffffffU; }

}  // namespace

Charsmap::Charsmap(const Json& base64) {
  const std::string bytes = decode_base64(base64);
  uint32_t trie_bytes = 0;
  if (bytes.size() >= sizeof trie_bytes) std::memcpy(&trie_bytes, bytes.data(), sizeof trie_bytes);
  if (trie_bytes == 0 || trie_bytes % 4 != 0 || trie_bytes > bytes.size() - sizeof trie_bytes)
    base64.refuse("is damaged");
  trie_.resize(trie_bytes / 4);
  std::memcpy(trie_.data(), &bytes[sizeof trie_bytes], trie_bytes);
  replacements_ = bytes.substr(sizeof trie_bytes + trie_bytes);
  if (!unicode::is_valid(replacements_)) base64.refuse("is damaged");
}

// This follows the tokenizers library, which made the ids that the models were trained on, and not SentencePiece: a
// rule for the start of a short grapheme replaces all of it.
std::string Charsmap::operator()(std::string_view text) const {
  constexpr size_t kLongestWholeGrapheme = 5;
  std::string result;
  for (const std::string_view grapheme : unicode::graphemes(text)) {
    const auto whole =
        grapheme.size() <= kLongestWholeGrapheme ? replacement_for_shortest_prefix(grapheme) : std::nullopt;
    if (whole) {
      result += *whole;
      continue;
    }
    for (const unicode::Character c : unicode::characters(grapheme)) {
      result += replacement_for_shortest_prefix(c.bytes).value_or(c.bytes);
    }
  }
  return result;
}

std::optional<std::string_view> Charsmap::replacement_for_shortest_prefix(std::string_view key) const {
  size_t node = offset_of(trie_[0]);
  for (const char c : key) {
    const auto byte = static_cast<unsigned char>(c);
    node ^= byte;
    if (byte == 0 || node >= trie_.size() || label_of(trie_[node]) != byte) break;
    const uint32_t unit = trie_[node];
    node ^= offset_of(unit);
    if (has_leaf(unit) && node < trie_.size() && value_of(trie_[node]) < replacements_.size()) {
      return replacements_.c_str() + value_of(trie_[node]);
    }
  }
  return std::nullopt;
}

}  // namespace mutoscope
