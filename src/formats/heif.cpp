#include "formats/heif.h"

#include "core/text.h"
#include "formats/chunks.h"
#include "mutoscope/error.h"
#include "platform/module.h"

namespace mutoscope {
namespace {

HeifFactory* load_libheif(const File& file) {
  try {
    return load_function<HeifFactory>("heif", "mutoscope_open_heif");
  } catch (const InputError& cause) {
    file.refuse(concat("is a HEIC or AVIF image, which needs libheif, but ", cause.what(),
                       ". Install libheif, or save the image as a JPEG or a PNG"));
  }
}

}  // namespace

// The file opens with the length of its first box, "ftyp", its main brand, a version and further brands.
bool is_heif(std::string_view bytes) {
  if (!bytes_from(bytes, 4).starts_with("ftyp")) return false;
  const std::string_view brands = bytes_from(bytes.substr(0, big_endian_in(bytes.substr(0, 4))), 8);
  for (const std::string_view animated : {"avis", "msf1", "hevc", "hevx"}) {
    if (brands.starts_with(animated)) return false;
  }
  for (size_t at = 0; at < brands.size(); at += 4) {
    const std::string_view brand = brands.substr(at, 4);
    if (brand == "mif1" || brand == "heic" || brand == "heix" || brand == "avif") return true;
  }
  return false;
}

std::unique_ptr<HeifImage> open_heif(const File& file) { return std::unique_ptr<HeifImage>(load_libheif(file)(file)); }

}  // namespace mutoscope
