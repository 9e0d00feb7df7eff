#include "formats/chunks.h"

#include <ranges>

namespace mutoscope {
namespace {

size_t little_endian_in(std::string_view bytes) {
  size_t number = 0;
  for (const unsigned char byte : bytes | std::views::reverse) number = number << 8 | byte;
  return number;
}

}  // namespace

size_t big_endian_in(std::string_view bytes) {
  size_t number = 0;
  for (const unsigned char byte : bytes) number = number << 8 | byte;
  return number;
}

bool is_webp(std::string_view bytes) { return bytes.starts_with("RIFF") && bytes_from(bytes, 8).starts_with("WEBP"); }

// A chunk is its length, its type, its data and a checksum. Whatever follows IEND is no part of the image.
std::optional<std::string_view> png_chunk(std::string_view file, std::string_view type, std::string_view prefix) {
  for (std::string_view rest = bytes_from(file, 8); rest.size() >= 8 && rest.substr(4, 4) != "IEND";) {
    const std::string_view data = rest.substr(8, big_endian_in(rest.substr(0, 4)));
    if (rest.substr(4, 4) == type && data.starts_with(prefix)) return data.substr(prefix.size());
    rest = bytes_from(rest, 12 + data.size());
  }
  return std::nullopt;
}

// A chunk is its type, its length and its data, which is padded to an even length.
std::optional<std::string_view> webp_chunk(std::string_view file, std::string_view type) {
  for (std::string_view rest = bytes_from(file, 12); rest.size() >= 8;) {
    const std::string_view data = rest.substr(8, little_endian_in(rest.substr(4, 4)));
    if (rest.starts_with(type)) return data;
    rest = bytes_from(rest, 8 + data.size() + data.size() % 2);
  }
  return std::nullopt;
}

// A segment is one or more bytes of 0xff, its marker, a length that counts its own two bytes, and its data.
std::optional<std::string_view> jpeg_segment(std::string_view file, char marker, std::string_view prefix) {
  constexpr char kStartOfPixels = '\xda';
  for (std::string_view rest = bytes_from(file, 2);;) {
    rest = bytes_from(rest, rest.find_first_not_of('\xff', rest.find('\xff')));
    if (rest.size() < 3 || rest[0] == kStartOfPixels) return std::nullopt;
    const std::string_view data = bytes_from(rest.substr(1, big_endian_in(rest.substr(1, 2))), 2);
    if (rest[0] == marker && data.starts_with(prefix)) return data.substr(prefix.size());
    rest = rest.substr(3 + data.size());
  }
}

}  // namespace mutoscope
