#include "thumbnail.h"

#include <libdeflate.h>

#include <algorithm>
#include <cmath>

#include "core/tensor.h"

namespace mutoscope::server {
namespace {

constexpr int64_t kLongestSide = 512;

std::string big_endian(uint64_t value) {
  return {static_cast<char>(value >> 24), static_cast<char>(value >> 16), static_cast<char>(value >> 8),
          static_cast<char>(value)};
}

std::string chunk(const char* type, const std::string& data) {
  const std::string checked = type + data;
  return big_endian(data.size()) + checked + big_endian(libdeflate_crc32(0, checked.data(), checked.size()));
}

std::string compressed(const std::string& bytes) {
  const std::unique_ptr<libdeflate_compressor, void (*)(libdeflate_compressor*)> compressor(
      libdeflate_alloc_compressor(1), libdeflate_free_compressor);
  if (!compressor) throw std::bad_alloc();
  std::string packed(libdeflate_zlib_compress_bound(compressor.get(), bytes.size()), '\0');
  packed.resize(libdeflate_zlib_compress(compressor.get(), bytes.data(), bytes.size(), packed.data(), packed.size()));
  return packed;
}

// The result is the mean of one channel over the part of a square that lies in the frame.
char level_of(const Frame& frame, int64_t top, int64_t left, int64_t side, int64_t channel) {
  float sum = 0;
  float count = 0;
  for (int64_t y = top; y < std::min(top + side, frame.height); ++y) {
    for (int64_t x = left; x < std::min(left + side, frame.width); ++x, ++count)
      sum += frame.rgb[(y * frame.width + x) * 3 + channel];
  }
  return static_cast<char>(std::lrint(sum / count * 255));
}

}  // namespace

// The PNG is encoded here, since a preview can come after every step, which is too often to start ffmpeg.
std::string thumbnail_of(const Frame& frame) {
  const int64_t side = ceil_div(std::max(frame.width, frame.height), kLongestSide);
  std::string rows;
  for (int64_t y = 0; y < frame.height; y += side) {
    rows.push_back(0);  // The row uses no PNG filter.
    for (int64_t x = 0; x < frame.width; x += side) {
      for (int64_t channel = 0; channel < 3; ++channel) rows.push_back(level_of(frame, y, x, side, channel));
    }
  }
  const std::string eight_bit_rgb{8, 2, 0, 0, 0};
  const std::string header =
      big_endian(ceil_div(frame.width, side)) + big_endian(ceil_div(frame.height, side)) + eight_bit_rgb;
  return "\x89PNG\r\n\x1a\n" + chunk("IHDR", header) + chunk("IDAT", compressed(rows)) + chunk("IEND", "");
}

}  // namespace mutoscope::server
