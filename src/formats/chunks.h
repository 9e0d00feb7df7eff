#pragma once

#include <algorithm>
#include <optional>
#include <string_view>

// Finds the pieces of metadata in PNG, WebP and JPEG files. Their pixels are left to ffmpeg.
namespace mutoscope {

inline bool is_png(std::string_view bytes) { return bytes.starts_with("\x89PNG\r\n\x1a\n"); }
inline bool is_jpeg(std::string_view bytes) { return bytes.starts_with("\xff\xd8\xff"); }
bool is_webp(std::string_view bytes);

// Each gives the data of the first chunk or segment of that type. The data must start with `prefix`, which is left off.
std::optional<std::string_view> png_chunk(std::string_view file, std::string_view type, std::string_view prefix = {});
std::optional<std::string_view> webp_chunk(std::string_view file, std::string_view type);
std::optional<std::string_view> jpeg_segment(std::string_view file, char marker, std::string_view prefix);

// A damaged file may be shorter than it says, so this gives nothing past the end.
inline std::string_view bytes_from(std::string_view bytes, size_t start) {
  return bytes.substr(std::min(start, bytes.size()));
}
size_t big_endian_in(std::string_view bytes);

}  // namespace mutoscope
