#include "text/byte_level.h"

#include <algorithm>
#include <array>

#include "text/unicode.h"

namespace mutoscope {
namespace {

// A visible byte of Latin-1 stands for itself, and the others are numbered from 256.
constexpr std::array<char32_t, 256> kAlphabet = [] {
  std::array<char32_t, 256> codes{};
  for (char32_t byte = 0, next = 256; byte < 256; ++byte)
    codes[byte] = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad) ? byte : next++;
  return codes;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string piece;
  for (const unsigned char byte : bytes) piece += unicode::encode(kAlphabet[byte]);
  return piece;
}

std::string from_byte_alphabet(std::string_view piece) {
  std::string bytes;
  for (const unicode::Character character : unicode::characters(piece)) {
    const auto* found = std::ranges::find(kAlphabet, character.code);
    if (found == kAlphabet.end()) return std::string(piece);
    bytes += static_cast<char>(found - kAlphabet.begin());
  }
  return bytes;
}

}  // namespace mutoscope
