#include "formats/exif.h"

#include <libexif/exif-data.h>

#include <array>
#include <memory>
#include <string>

#include "formats/chunks.h"

namespace mutoscope {
namespace {

constexpr std::string_view kHeader("Exif\0\0", 6);
// JPEG has room for no more, and libexif reads no further.
constexpr size_t kLongestBlock = 0xffff;

std::optional<std::string_view> exif_block_in(std::string_view file) {
  if (is_jpeg(file)) return jpeg_segment(file, '\xe1', kHeader);
  if (is_png(file)) return png_chunk(file, "eXIf");
  return is_webp(file) ? webp_chunk(file, "EXIF") : std::nullopt;
}

}  // namespace

int exif_orientation(std::string_view file) {
  const std::string_view stored = exif_block_in(file).value_or("").substr(0, kLongestBlock);
  if (stored.empty()) return 1;
  // libexif needs JPEG's header, which only some programs copy into a PNG or a WebP.
  const std::string block = std::string(stored.starts_with(kHeader) ? "" : kHeader).append(stored);
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(block.data()), block.size()), exif_data_unref);
  if (!exif) throw std::bad_alloc();
  // The first directory is the image's. The second is its thumbnail's, which may be turned another way.
  const ExifEntry* entry = exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return 1;
  const int orientation = exif_get_short(entry->data, exif_data_get_byte_order(exif.get()));
  return orientation >= 1 && orientation <= 8 ? orientation : 1;
}

std::string_view turning_upright(std::string_view file) {
  constexpr auto kFilters =
      std::to_array<std::string_view>({"null", "hflip", "hflip,vflip", "vflip", "transpose=cclock_flip",
                                       "transpose=clock", "transpose=clock_flip", "transpose=cclock"});
  return kFilters[exif_orientation(file) - 1];
}

}  // namespace mutoscope
