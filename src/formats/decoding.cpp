#include "formats/decoding.h"

#include <cmath>
#include <sstream>

#include "core/text.h"
#include "formats/chunks.h"
#include "formats/ffmpeg.h"
#include "formats/json.h"
#include "formats/process.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

// Formats that hold their own images. Playlists, scripts and SVG name other files or addresses, and are left out.
constexpr std::string_view kFormats =
    "mov,matroska,avi,flv,mpeg,mpegts,ogg,asf,nut,ivf,yuv4mpegpipe,gif,apng,webp_anim,mjpeg,png_pipe,jpeg_pipe,"
    "webp_pipe,bmp_pipe,gif_pipe,tiff_pipe,ppm_pipe,pgm_pipe,pbm_pipe,pam_pipe,qoi_pipe,j2k_pipe,jpegxl_pipe";
constexpr std::string_view kAudioFormats = "wav,w64,mp3,aac,flac,aiff,caf,ac3,eac3,amr";
constexpr int64_t kMostMegapixels = kMostPixels / 1'000'000;

// The programs get the file as their standard input, and never see its name. Unlike pipe:0, /dev/stdin can seek, which
// most MP4 files need.
constexpr std::string_view kInput = " -protocol_whitelist file -i file:/dev/stdin ";

// Phones put previews, gain maps and whole videos after an image, which ffmpeg would take for more frames, or for
// damage. Read as one packet, an image ends where its own data does.
std::string format_options(const File& file) {
  if (!is_still(file) || is_webp(file.contents())) return concat("-format_whitelist ", kFormats);
  return concat("-f image2 -pattern_type none -c:v ", is_png(file.contents()) ? "png" : "mjpeg");
}

// Of several video streams, ffmpeg takes the largest. The size is 0 if ffprobe can't tell it.
VideoStream ask_ffprobe(const std::string& ffprobe, const File& file, const DecodingLimits& limits) try {
  const std::string arguments =
      concat("-loglevel error -format_whitelist ", kFormats, " -max_pixels ", limits.pixels, kInput,
             "-select_streams V -show_entries stream=width,height,pix_fmt,color_space -of json");
  VideoStream largest;
  for (const Json& stream :
       Json::parse(output_of(command_of(ffprobe, arguments), file, limits.stop))["streams"].items()) {
    const VideoStream found{stream["width"] ? stream["width"].integer(0, INT32_MAX) : 0,
                            stream["height"] ? stream["height"].integer(0, INT32_MAX) : 0,
                            stream["pix_fmt"].string_or("").starts_with("yuv"),
                            stream["color_space"].string_or("unknown") != "unknown"};
    if (found.width * found.height > largest.width * largest.height) largest = found;
  }
  return largest;
} catch (const RunError&) {
  return {};
}

// ffprobe writes most numbers as strings, and leaves out those that it does not know.
double number_in(const Json& field) {
  double number = 0;
  std::istringstream(field.string_or("0")) >> number;
  return number;
}

}  // namespace

bool is_still(const File& file) {
  const std::string_view bytes = file.contents();
  return is_jpeg(bytes) || (is_png(bytes) && !png_chunk(bytes, "acTL")) ||
         (is_webp(bytes) && !webp_chunk(bytes, "ANIM"));
}

File decode_frames(const File& file, std::string_view filters, int64_t most_frames, std::string_view format,
                   const DecodingLimits& limits) {
  file.refuse_failed_download();
  const std::string_view bytes = file.contents();
  if (bytes.empty()) refuse_as_no_image(file, "is empty");
  // Which of these formats ffmpeg would turn upright, and by which orientations, differs with its version.
  const bool as_stored = is_jpeg(bytes) || is_png(bytes) || is_webp(bytes);
  // The TIFF decoder counts every tag that it doesn't know as damage.
  const bool is_tiff = bytes.starts_with("II*") || bytes.starts_with(std::string_view("MM\0*", 4));
  // Frames are renumbered to one a second so that none is repeated or dropped on the way out, which versions of ffmpeg
  // have no one option for.
  const std::string arguments =
      concat("-loglevel error -nostdin -xerror", is_tiff ? "" : " -err_detect explode", " -max_pixels ", limits.pixels,
             as_stored ? " -noautorotate " : " ", format_options(file), kInput, "-an -sn -dn -vf ", filters,
             ",settb=1,setpts=N -r 1 -frames:v ", most_frames, " ", format, " pipe:1");
  try {
    File frames;
    first_working_ffmpeg(
        [&](const std::string& ffmpeg) { frames = output_of(command_of(ffmpeg, arguments), file, limits.stop); });
    return frames;
  } catch (const RunError& error) {
    // ffmpeg says "Picture size 9000x8000 exceeds...". To ask ffprobe would be to decode the frame after all.
    constexpr std::string_view kSize = "Picture size ";
    const std::string cause = error.what();
    if (const size_t start = cause.find(kSize); start != std::string::npos) {
      std::istringstream words(cause.substr(start + kSize.size()));
      int32_t width = 0;
      int32_t height = 0;
      if (char times = 0; words >> width >> times >> height) refuse_if_huge(file, width, height, limits);
    }
    refuse_as_no_image(file, concat("is not an image or a video that can be read: ", error.what()));
  }
}

VideoStream probe_video(const File& file, const DecodingLimits& limits) {
  if (const std::string ffprobe = find_ffprobe(); !ffprobe.empty()) {
    const VideoStream stream = ask_ffprobe(ffprobe, file, limits);
    if (stream.width > 0) return stream;
  }
  // If the file is at fault, this refuses it with the cause.
  if (decode_frames(file, "scale=1:1", 1, "-f rawvideo", limits).contents().empty())
    refuse_as_no_image(file, "holds no image");
  file.refuse("needs ffprobe, and none that can read it is beside ffmpeg or on PATH. Install the one of your ffmpeg");
}

AudioStream probe_audio(const File& file, const std::stop_token& stop) {
  file.refuse_failed_download();
  const std::string ffprobe = find_ffprobe();
  if (ffprobe.empty())
    file.refuse("needs ffprobe, and none is beside ffmpeg or on PATH. Install the one of your ffmpeg");
  const std::string arguments = concat(
      "-loglevel error -format_whitelist ", kFormats, ",", kAudioFormats, " -max_pixels ", kMostPixels, kInput,
      "-show_entries stream=codec_type,channels,sample_rate,start_time:stream_disposition=attached_pic -of json");
  try {
    AudioStream audio;
    for (const Json& stream : Json::parse(output_of(command_of(ffprobe, arguments), file, stop))["streams"].items()) {
      const std::string type = stream["codec_type"].string_or("");
      if (type == "audio" && audio.channels == 0) {
        audio.channels = stream["channels"].integer(0, INT32_MAX);
        audio.rate = std::llround(number_in(stream["sample_rate"]));
      }
      if (type == "video" && !audio.video_start && stream["disposition"]["attached_pic"].integer(0, 1) == 0)
        audio.video_start = number_in(stream["start_time"]);
    }
    return audio;
  } catch (const RunError& error) {
    refuse_as_no_audio(file, error.what());
  }
}

std::string arguments_for_samples(std::string_view filters) {
  return concat("-loglevel error -nostdin -copyts -format_whitelist ", kFormats, ",", kAudioFormats, " -max_pixels ",
                kMostPixels, kInput, "-map 0:a:0 -af ", filters, " -f f32le pipe:1");
}

void refuse_as_no_audio(const File& file, std::string_view cause) {
  file.refuse(concat("has no audio that can be read: ", cause, ". Use a file such as a WAV, MP3, M4A, FLAC or MP4"));
}

void refuse_if_huge(const File& file, int64_t width, int64_t height, const DecodingLimits& limits) {
  if (width * height > kMostPixels)
    file.refuse(concat("has more than ", kMostMegapixels, " million pixels. Scale it down"));
  if (width * height > limits.pixels)
    throw TooManyPixels(concat(file.name(), ": has too many pixels. Scale it down"), width, height);
}

void refuse_as_no_image(const File& file, std::string_view cause) {
  file.refuse(concat(cause, ". Use an image or a video of up to ", kMostMegapixels,
                     " million pixels, such as a PNG, JPEG, WebP, HEIC or MP4"));
}

}  // namespace mutoscope
