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

// What ffmpeg makes of the file's first frames. It gets the file as its standard input, and never sees the name.
File decode(const File& file, std::string_view filters, int64_t most_frames, std::string_view format,
            const std::stop_token& stop) {
  file.refuse_failed_download();
  if (file.contents().empty()) file.refuse(concat("is empty", kRemedy));
  const Descriptor input(open(file.name().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  if (!input) file.refuse("can't be read: " + system_message(errno));
  const Descriptor output(memfd_create("frames", MFD_CLOEXEC));
  if (!output) throw RunError(concat(file.name(), ": can't be decoded: ", system_message(errno)));

  // Unlike pipe:0, /dev/stdin can seek, which most MP4 files need. Frames are renumbered to one a second so that none
  // is repeated or dropped on the way out, which versions of ffmpeg have no one option for.
  std::istringstream words(concat("-nostdin -loglevel error -xerror -protocol_whitelist file -format_whitelist ",
                                  kFormats, " -i file:/dev/stdin -an -sn -dn -vf ", filters,
                                  ",settb=1,setpts=N -r 1 -frames:v ", most_frames, " ", format, " pipe:1"));
  std::vector<std::string> command{find_ffmpeg()};
  for (std::string word; words >> word;) command.push_back(word);
  Process decoder(std::move(command), input, output, stop);
  try {
    decoder.finish();
  } catch (const RunError& error) {
    file.refuse(concat("is not a picture or a video that can be read: ", error.what(), kRemedy));
  }
  return File::open(concat("/proc/self/fd/", output.get()));
}

}  // namespace

Tensor read_frames(const std::string& path, int64_t width, int64_t height, std::optional<double> fps,
                   int64_t most_frames, const std::stop_token& stop) {
  if (width < 1 || height < 1 || most_frames < 1 || !(fps.value_or(1) > 0))
    throw std::logic_error("read_frames needs a positive size, rate and count");
  const File file = File::open(path);
  // Cameras put previews and gain maps after a JPEG, which ffmpeg would take for more frames.
  if (file.contents().starts_with("\xff\xd8\xff")) most_frames = 1;
  const auto read = [&](const std::string& first_filter, int64_t count) {
    return decode(file, concat(first_filter, "scale=", width, ":", height), count, "-pix_fmt rgb24 -f rawvideo", stop);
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
                         [](char level) { return static_cast<float>(static_cast<uint8_t>(level)) / 127.5F - 1; });
  return pixels;
}

std::pair<int64_t, int64_t> picture_size(const std::string& path, const std::stop_token& stop) {
  const File file = File::open(path);
  // A bitmap takes a bit a pixel, and starts with "P4 WIDTH HEIGHT".
  const File bitmap = decode(file, "scale=round(iw*sar):ih:flags=neighbor", 1, "-c:v pbm -f image2pipe", stop);
  std::istringstream header(std::string(bitmap.contents().substr(0, 64)));
  std::string mark;
  int64_t width = 0;
  int64_t height = 0;
  if (!(header >> mark >> width >> height)) file.refuse(concat("holds no picture", kRemedy));
  return {width, height};
}

}  // namespace mutoscope
