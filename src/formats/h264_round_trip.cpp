#include "formats/h264_round_trip.h"

#include <fstream>

#include "core/text.h"
#include "formats/ffmpeg.h"
#include "formats/frames.h"
#include "formats/process.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

Descriptor scratch_file() {
  Descriptor file = Descriptor::temporary();
  if (!file) throw RunError("there is no room for it: " + system_message(errno));
  return file;
}

Descriptor converted(const Descriptor& input, std::string_view from, std::string_view to, const std::stop_token& stop) {
  const std::string arguments =
      concat("-nostdin -loglevel error -xerror ", from, " -i file:/dev/stdin ", to, " pipe:1");
  Descriptor output;
  first_working_ffmpeg([&](const std::string& ffmpeg) {
    output = scratch_file();
    Process(command_of(ffmpeg, arguments), input, output, stop).finish();
  });
  return output;
}

}  // namespace

// The conversions are PyAV's, to the bit. With one thread, the result doesn't depend on the machine's count of cores.
Tensor through_h264(const Tensor& image, int64_t crf, const std::stop_token& stop) {
  const int64_t height = image.size(0) / 2 * 2;
  const int64_t width = image.size(1) / 2 * 2;
  if (height == 0 || width == 0) return image;
  if (image.is_placeholder()) return Tensor::placeholder({height, width, 3});
  Tensor result = convert(image.slice(0, 0, height).slice(1, 0, width), DType::f32);
  std::string levels(result.count(), '\0');
  std::ranges::transform(result.floats(), levels.begin(), level_of_value);
  const Descriptor raw = scratch_file();
  if (!(std::ofstream(raw.path(), std::ios::binary) << levels << std::flush))
    throw RunError("there is no room for it: " + system_message(errno));

  const Descriptor coded = converted(
      raw, concat("-f rawvideo -pixel_format rgb24 -framerate 1 -video_size ", width, "x", height),
      concat("-vf scale=flags=bilinear,format=yuv420p -c:v libx264 -preset veryfast -threads 1 -crf ", crf, " -f h264"),
      stop);
  const Descriptor decoded = converted(coded, "-f h264", "-vf scale=flags=bilinear -pix_fmt rgb24 -f rawvideo", stop);
  const File file = File::open(decoded.path());
  if (file.contents().size() != levels.size()) throw RunError("ffmpeg gave back an image of another size");
  std::ranges::transform(file.contents(), result.floats().begin(),
                         [](char level) { return value_of_level(static_cast<uint8_t>(level)); });
  return result;
}

}  // namespace mutoscope
