#include "formats/frames.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <iomanip>

#include "core/text.h"
#include "formats/ffmpeg.h"
#include "formats/process.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

// Formats that hold their own pictures. Playlists, scripts and SVG name other files or addresses, and are left out.
constexpr std::string_view kFormats =
    "mov,matroska,avi,flv,mpeg,mpegts,ogg,asf,nut,ivf,yuv4mpegpipe,gif,apng,webp_anim,mjpeg,png_pipe,jpeg_pipe,"
    "webp_pipe,bmp_pipe,gif_pipe,tiff_pipe,ppm_pipe,pgm_pipe,pbm_pipe,pam_pipe,qoi_pipe,j2k_pipe,jpegxl_pipe";
constexpr std::string_view kRemedy = ". Use a picture or a video, such as a PNG, JPEG, WebP or MP4";
// A picture of this many takes 0.8 GB as f32.
constexpr int64_t kMostPixels = int64_t{8192} * 8192;
// Left alone, ffmpeg rounds down and repeats each sample of colour, where viewers interpolate.
constexpr std::string_view kExact = "+accurate_rnd+full_chroma_int";

bool is_jpeg(const File& file) { return file.contents().starts_with("\xff\xd8\xff"); }
bool is_png(const File& file) { return file.contents().starts_with("\x89PNG"); }

// Phones put previews, gain maps and whole videos after a picture, which ffmpeg would take for more frames, or for
// damage. Read as one packet, a picture ends where its own data does.
std::string format_options(const File& file) {
  const bool still_png = is_png(file) && file.contents().find("acTL") == std::string_view::npos;
  if (!still_png && !is_jpeg(file)) return concat("-format_whitelist ", kFormats);
  return concat("-f image2 -pattern_type none -c:v ", still_png ? "png" : "mjpeg");
}

struct Printed {
  File output;
  std::string log;
};

// ffmpeg gets the file as its standard input, and never sees the name.
Printed run_ffmpeg(const File& file, std::string_view before_input, std::string_view after_input,
                   const std::stop_token& stop) {
  file.refuse_failed_download();
  if (file.contents().empty()) file.refuse(concat("is empty", kRemedy));
  const Descriptor input(open(file.name().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!input) file.refuse("can't be read: " + system_message(errno));
  const Descriptor output(memfd_create("frames", MFD_CLOEXEC));
  if (!output) throw RunError(concat(file.name(), ": can't be decoded: ", system_message(errno)));

  // Unlike pipe:0, /dev/stdin can seek, which most MP4 files need.
  std::vector<std::string> command = ffmpeg_command(
      concat("-nostdin -xerror -protocol_whitelist file ", format_options(file), " -max_pixels ", kMostPixels, " ",
             before_input, " -i file:/dev/stdin -an -sn -dn ", after_input, " pipe:1"));
  Process decoder(std::move(command), input, output, stop);
  try {
    decoder.finish();
  } catch (const RunError& error) {
    if (decoder.log().find("Picture size") != std::string::npos)
      file.refuse(concat("has more than ", kMostPixels / 1'000'000, " million pixels. Scale it down"));
    file.refuse(concat("is not a picture or a video that can be read: ", error.what(), kRemedy));
  }
  return {File::open(concat("/proc/self/fd/", output.get())), decoder.log()};
}

// What ffmpeg makes of the file's first frames. They are renumbered to one a second so that none is repeated or dropped
// on the way out, which versions of ffmpeg have no one option for.
File decode(const File& file, std::string_view filters, int64_t most_frames, std::string_view format,
            const std::stop_token& stop) {
  return run_ffmpeg(file, "-loglevel error -err_detect explode",
                    concat("-vf ", filters, ",settb=1,setpts=N -r 1 -frames:v ", most_frames, " ", format), stop)
      .output;
}

// An option for the scale filter. Where a video doesn't say how its colours are coded, ffmpeg assumes BT.601, but
// players take anything larger than standard definition for BT.709.
std::string guessed_matrix(const File& file, const std::stop_token& stop) {
  if (is_jpeg(file) || is_png(file)) return "";
  // This comes first so that a file that can't be read is refused with its cause, not with the first line of a report.
  decode(file, "null", 1, "-f null", stop);
  const std::string log = run_ffmpeg(file, "-noautorotate", "-vf showinfo -frames:v 1 -f null", stop).log;
  const size_t frame = log.rfind(" fmt:yuv");
  const size_t size = log.find(" s:", frame);
  if (size == std::string::npos || log.find(" color_space:unknown", frame) == std::string::npos) return "";
  int64_t width = 0;
  int64_t height = 0;
  char times = 0;
  std::istringstream(log.substr(size + 3, 32)) >> width >> times >> height;
  return width >= 1280 || height > 576 ? ":in_color_matrix=bt709" : "";
}

// With square pixels. Viewers ignore the shape that a JPEG's or a PNG's print resolution implies.
std::string_view shown_size(const File& file) { return is_jpeg(file) || is_png(file) ? "iw:ih" : "round(iw*sar):ih"; }

}  // namespace

Tensor read_frames(const std::string& path, int64_t width, int64_t height, std::optional<double> fps,
                   int64_t most_frames, const std::stop_token& stop) {
  if (width < 1 || height < 1 || most_frames < 1 || !(fps.value_or(1) > 0))
    throw std::logic_error("read_frames needs a positive size, rate and count");
  const File file = File::open(path);
  const std::string scale = concat("scale=", width, ":", height, ":flags=bicubic", kExact, guessed_matrix(file, stop));
  const auto read = [&](const std::string& first_filter, int64_t count) {
    return decode(file, first_filter + scale, count, "-pix_fmt rgb24 -f rawvideo", stop);
  };
  const int64_t frame_bytes = width * height * 3;
  const auto count_of = [&](const File& frames) { return std::ssize(frames.contents()) / frame_bytes; };

  // Resampling would repeat or drop a picture, so two frames are read first, to tell it from a video.
  File frames = read("", fps ? std::min<int64_t>(most_frames, 2) : most_frames);
  if (count_of(frames) == 0) file.refuse(concat("holds no picture", kRemedy));
  if (fps && count_of(frames) > 1) {
    const File resampled = read(concat("fps=", std::setprecision(10), *fps, ","), most_frames);
    // A video may be over before one frame at the new rate is.
    frames = count_of(resampled) > 0 ? resampled : File::in_memory(path, frames.contents().substr(0, frame_bytes));
  }

  Tensor pixels = Tensor::empty({count_of(frames), height, width, 3});
  std::ranges::transform(frames.contents().substr(0, pixels.count()), pixels.floats().begin(),
                         [](char level) { return value_of_level(static_cast<uint8_t>(level)); });
  return pixels;
}

Tensor read_picture(const std::string& path, const std::stop_token& stop) {
  const File file = File::open(path);
  const std::string scale = concat("scale=", shown_size(file), ":flags=bilinear", kExact, guessed_matrix(file, stop));
  // It starts with "P7 WIDTH 4 HEIGHT 3", and ends with the pixels.
  const File decoded = decode(file, scale, 1, "-pix_fmt rgba -c:v pam -f image2pipe", stop);
  std::istringstream header(std::string(decoded.contents().substr(0, 64)));
  std::string word;
  int64_t width = 0;
  int64_t height = 0;
  if (!(header >> word >> word >> width >> word >> height) || width * height * 4 > std::ssize(decoded.contents()))
    file.refuse(concat("holds no picture", kRemedy));
  const std::string_view rgba = decoded.contents().substr(decoded.contents().size() - width * height * 4);

  Tensor picture = Tensor::empty({height, width, 3});
  const std::span<float> values = picture.floats();
  for (size_t i = 0; i < values.size(); ++i) {
    const int level = static_cast<uint8_t>(rgba[i / 3 * 4 + i % 3]);
    const int alpha = static_cast<uint8_t>(rgba[i / 3 * 4 + 3]);
    values[i] = value_of_level((level * alpha + 255 * (255 - alpha) + 127) / 255);
  }
  return picture;
}

std::pair<int64_t, int64_t> picture_size(const std::string& path, const std::stop_token& stop) {
  const File file = File::open(path);
  // A bitmap takes a bit a pixel, and starts with "P4 WIDTH HEIGHT".
  const File bitmap =
      decode(file, concat("scale=", shown_size(file), ":flags=neighbor"), 1, "-c:v pbm -f image2pipe", stop);
  std::istringstream header(std::string(bitmap.contents().substr(0, 64)));
  std::string mark;
  int64_t width = 0;
  int64_t height = 0;
  if (!(header >> mark >> width >> height)) file.refuse(concat("holds no picture", kRemedy));
  return {width, height};
}

}  // namespace mutoscope
