#include "formats/frames.h"

#include <array>

#include "core/text.h"
#include "formats/chunks.h"
#include "formats/colours.h"
#include "formats/exif.h"
#include "formats/folder.h"
#include "formats/heif.h"
#include "formats/paths.h"

namespace mutoscope {
namespace {

// A still image needs no ffprobe.
VideoStream stream_of(const File& file, const DecodingLimits& limits) {
  const std::string_view bytes = file.contents();
  if (!is_still(file)) return probe_video(file, limits);
  return {.is_yuv = is_jpeg(bytes) || (is_webp(bytes) && webp_chunk(bytes, "VP8 "))};
}

// With square pixels. Viewers ignore the shape that a JPEG's or a PNG's print resolution implies.
// However wide a file says that its pixels are, the result is only just past the limit.
std::string shown_size(const File& file, const DecodingLimits& limits) {
  if (is_jpeg(file.contents()) || is_png(file.contents())) return "iw:ih";
  return concat("'min(round(iw*sar),1+trunc(", limits.pixels, "/ih))':ih");
}

std::unique_ptr<HeifImage> checked_heif(const File& file, const DecodingLimits& limits) {
  std::unique_ptr<HeifImage> image = open_heif(file);
  refuse_if_huge(file, image->size().first, image->size().second, limits);
  return image;
}

// Every number in the result has the same count of digits, so such names sort by their numbers.
std::string with_padded_numbers(const std::string& name) {
  constexpr size_t kDigits = 20;
  std::string padded;
  for (size_t at = 0; at < name.size();) {
    const size_t digits = std::min(name.find_first_not_of("0123456789", at), name.size()) - at;
    if (digits > 0) padded.append(kDigits - std::min(digits, kDigits), '0');
    padded.append(name, at, std::max<size_t>(digits, 1));
    at += std::max<size_t>(digits, 1);
  }
  return padded;
}

}  // namespace

std::vector<std::string> frames_in_folder(const std::string& path) {
  constexpr std::array kEndings{".png",  ".jpg", ".jpeg", ".webp", ".bmp",  ".tif",
                                ".tiff", ".ppm", ".pgm",  ".heic", ".heif", ".avif"};
  const Folder folder(path);
  std::vector<std::string> names = folder.list();
  // macOS leaves a hidden companion beside each image on a foreign disk.
  std::erase_if(names, [&](const std::string& name) {
    const auto ends_it = [lower = ascii_lowercase(name)](const char* ending) { return lower.ends_with(ending); };
    return name.starts_with('.') || std::ranges::none_of(kEndings, ends_it) || is_folder((folder / name).path());
  });
  std::ranges::stable_sort(names, {}, with_padded_numbers);
  for (std::string& name : names) name = (folder / name).path();
  return names;
}

std::string first_frame_of(const std::string& path) {
  if (!is_folder(path)) return path;
  const std::vector<std::string> frames = frames_in_folder(path);
  if (frames.empty())
    throw InputError(path + ": is a folder with no images in it. Name a video, or its frames' folder");
  return frames[0];
}

bool has_several_frames(const std::string& path, const DecodingLimits& limits) {
  if (is_folder(path)) return frames_in_folder(path).size() > 1;
  const File file = File::open(path);
  if (is_still(file) || is_heif(file.contents())) return false;
  const VideoStream stream = probe_video(file, limits);
  return decode_frames(file, stream, "scale=1:1", 2, "-pix_fmt gray -f rawvideo", limits).contents().size() > 1;
}

Tensor values_of_levels(const Tensor& levels) {
  if (levels.is_placeholder()) return Tensor::placeholder(levels.shape());
  Tensor values = Tensor::empty(levels.shape());
  std::ranges::transform(std::span(levels.data(), levels.count()), values.floats().begin(),
                         [](std::byte level) { return value_of_level(static_cast<int>(level)); });
  return values;
}

Tensor levels_of_values(const Tensor& values) {
  Tensor levels = Tensor::empty(values.shape(), DType::u8);
  std::ranges::transform(values.floats(), levels.data(), [](float value) { return std::byte{level_of_value(value)}; });
  return levels;
}

Tensor read_image(const std::string& path, const DecodingLimits& limits) {
  const File file = File::open(path);
  if (is_heif(file.contents())) {
    const std::unique_ptr<HeifImage> image = checked_heif(file, limits);
    const auto [width, height] = image->size();
    return over_white(image->decode(limits.stop), width, height, image->has_premultiplied_alpha());
  }
  const VideoStream stream = stream_of(file, limits);
  // The image is turned last, since turning its subsampled colours would shift them.
  const std::string filters = concat(deinterlacing(stream), ",", to_rgba(stream, shown_size(file, limits)), ",",
                                     turning_upright(file.contents()));
  // It starts with "P7 WIDTH 4 HEIGHT 3", and ends with the pixels.
  const File decoded = decode_frames(file, stream, filters, 1, "-c:v pam -f image2pipe", limits);
  std::istringstream header(std::string(decoded.contents().substr(0, 64)));
  std::string word;
  int64_t width = 0;
  int64_t height = 0;
  if (!(header >> word >> word >> width >> word >> height) ||
      rgba_bytes(stream, width, height) > std::ssize(decoded.contents()))
    refuse_as_no_image(file, "holds no image");
  refuse_if_huge(file, width, height, limits);
  const size_t start = decoded.contents().size() - rgba_bytes(stream, width, height);
  return shown_colours(decoded.contents().substr(start), stream, width, height);
}

std::pair<int64_t, int64_t> image_size(const std::string& path, const DecodingLimits& limits) {
  const File file = File::open(path);
  if (is_heif(file.contents())) return checked_heif(file, limits)->size();
  // A bitmap takes a bit a pixel, and starts with "P4 WIDTH HEIGHT".
  const std::string filters =
      concat("scale=", shown_size(file, limits), ":flags=neighbor,format=gray,", turning_upright(file.contents()));
  const File bitmap = decode_frames(file, {}, filters, 1, "-c:v pbm -f image2pipe", limits);
  std::istringstream header(std::string(bitmap.contents().substr(0, 64)));
  std::string mark;
  int64_t width = 0;
  int64_t height = 0;
  if (!(header >> mark >> width >> height)) refuse_as_no_image(file, "holds no image");
  refuse_if_huge(file, width, height, limits);
  return {width, height};
}

}  // namespace mutoscope
