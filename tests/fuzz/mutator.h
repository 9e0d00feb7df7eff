#pragma once

#include <zstd.h>
#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <random>
#include <string>
#include <string_view>

// A Mutator damages a file's bytes at random, in ways that suit its format.
namespace mutoscope {

constexpr std::array kValues{"0",
                             "1",
                             "-1",
                             "2",
                             "3",
                             "64",
                             "0.5",
                             "1e308",
                             "1048576",
                             "4294967296",
                             "[]",
                             "[0]",
                             "[[]]",
                             "{}",
                             "\"\"",
                             "\"x\"",
                             "true",
                             "false",
                             "null",
                             "9223372036854775807",
                             "18446744073709551615",
                             R"("\u0000")",
                             "\"(a*)*b\"",
                             "\"F8_E4M3\""};
constexpr std::array kScraps{"a",  " ",  "fox", "&",     "&#",   "x",      "1", ";", "amp", "</s>", "\u0301",
                             "ｶﾞ", "🦊", "▁",   "\x1b[", "\xff", "\u200d", "<", ">", "%",   "e2",   "."};

class Mutator {
 public:
  explicit Mutator(uint32_t seed) : random_(seed) {}

  size_t below(size_t limit) { return limit == 0 ? 0 : random_() % limit; }

  std::string text() {
    std::string text;
    for (size_t count = below(12); count > 0; --count) text += kScraps[below(kScraps.size())];
    return text;
  }

  // Most changes keep the syntax, so that they get past the JSON parser to our own code.
  std::string json(std::string text) {
    for (size_t count = 1 + below(2); count > 0 && !text.empty(); --count) {
      const size_t at = below(text.size());
      const size_t separator = text.find_first_of(":[,", at);
      switch (below(10)) {
        case 8:
        case 9: text = rearranged(std::move(text), at); break;
        case 0: text[at] = static_cast<char>(random_()); break;
        case 1: text[at] = static_cast<char>('A' + below(26)); break;
        case 2: text.erase(at, below(2) == 0 ? text.size() : below(40)); break;
        case 3: text.insert(at, text.substr(below(text.size()), below(80))); break;
        default:
          if (separator == std::string::npos) break;
          text.replace(separator + 1, text.find_first_of(",]}", separator + 1) - separator - 1,
                       kValues[below(kValues.size())]);
      }
    }
    return text;
  }

  std::string safetensors(std::string bytes) {
    uint64_t length = 0;
    bytes.copy(reinterpret_cast<char*>(&length), 8);
    if (below(8) == 0) return bytes.substr(0, below(below(2) == 0 ? length : bytes.size()));
    if (below(8) == 0)
      return bytes.replace(below(below(2) == 0 ? 8 : bytes.size()), 1, 1, static_cast<char>(random_()));
    const std::string header = json(bytes.substr(8, length));
    const uint64_t new_length = header.size();
    return std::string(reinterpret_cast<const char*>(&new_length), 8) + header + bytes.substr(8 + length);
  }

  // For formats with no text to keep whole. A change of length breaks every offset after it, so it is rare.
  std::string binary(std::string bytes) {
    constexpr std::string_view kTelling{"\x00\x01\x02\x08\x7f\x80\xff()NJKMQRhqtu\x85\x8a", 21};
    for (size_t count = 1 + below(3); count > 0 && !bytes.empty(); --count) {
      const size_t at = below(bytes.size());
      const size_t length = std::min(1 + below(8), bytes.size() - at);
      switch (below(16)) {
        case 0: bytes.erase(at, below(2) == 0 ? bytes.size() : length); break;
        case 1: bytes.replace(at, length, length, '\xff'); break;
        case 2: bytes.replace(at, length, bytes.substr(below(bytes.size() - length), length)); break;
        case 3:
        case 4:
        case 5: bytes[at] = kTelling[below(kTelling.size())]; break;
        case 6:
        case 7: bytes[at] = static_cast<char>(random_()); break;
        default: bytes[at] = static_cast<char>(bytes[at] ^ (1 << below(8)));
      }
    }
    return bytes;
  }

  std::string damaged(const std::filesystem::path& file, const std::string& bytes) {
    constexpr size_t kGgufHeader = 1200;
    if (file.extension() == ".gguf") return binary(bytes.substr(0, kGgufHeader)) + bytes.substr(kGgufHeader);
    if (file.extension() == ".json") return json(bytes);
    if (file.extension() == ".safetensors") return safetensors(bytes);
    if (file.extension() != ".zst") return binary(bytes);
    // The file holds what is to be compressed, so that damage can come before that or after.
    return below(2) == 0 ? compressed(safetensors(bytes)) : binary(compressed(bytes));
  }

 private:
  static std::string compressed(std::string_view bytes) {
    std::string packed(ZSTD_compressBound(bytes.size()), '\0');
    packed.resize(ZSTD_compress(packed.data(), packed.size(), bytes.data(), bytes.size(), 1));
    return packed;
  }

  // Changes the next shape and keeps its size, so that the file stays whole and the shape reaches those who use it.
  std::string rearranged(std::string text, size_t at) {
    constexpr std::string_view kKey = "\"shape\":[";
    const size_t start = text.find(kKey, at);
    const size_t end = text.find(']', start);
    if (end == std::string::npos) return text;
    const std::string sizes = text.substr(start + kKey.size(), end - start - kKey.size());
    const size_t comma = sizes.find(',');
    const std::string rotated =
        comma == std::string::npos ? sizes : sizes.substr(comma + 1) + "," + sizes.substr(0, comma);
    return text.replace(start + kKey.size(), sizes.size(), std::array{"1," + sizes, sizes + ",1", rotated}[below(3)]);
  }

  std::mt19937 random_;
};

}  // namespace mutoscope
