#include "formats/decoding.h"

#include <array>
#include <cmath>
#include <sstream>
#include <utility>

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

// ffprobe writes most numbers as strings, some as fractions, and leaves out those that it does not know.
double number_in(const Json& field) {
  std::istringstream text(field.string_or("0"));
  double number = 0;
  double divisor = 1;
  if (char slash = 0; text >> number >> slash) text >> divisor;
  return divisor > 0 ? number / divisor : 0;
}

Transfer transfer_named(std::string_view name) {
  if (name == "arib-std-b67") return Transfer::hlg;
  return name == "smpte2084" ? Transfer::pq : Transfer::sdr;
}

VideoStream video_stream_of(const Json& stream, const Json& format) {
  const std::string fields = stream["field_order"].string_or("unknown");
  const Json tags = stream["tags"];
  return {.index = stream["index"].integer(0, INT32_MAX),
          .width = stream["width"] ? stream["width"].integer(0, INT32_MAX) : 0,
          .height = stream["height"] ? stream["height"].integer(0, INT32_MAX) : 0,
          .is_yuv = stream["pix_fmt"].string_or("").starts_with("yuv"),
          .has_matrix = stream["color_space"].string_or("unknown") != "unknown",
          .is_interlaced = fields != "unknown" && fields != "progressive",
          .has_alpha_beside = tags && number_in(tags["alpha_mode"]) + number_in(tags["ALPHA_MODE"]) > 0,
          .transfer = transfer_named(stream["color_transfer"].string_or("")),
          .codec = stream["codec_name"].string_or(""),
          .container = format["format_name"].string_or(""),
          .tick = number_in(stream["time_base"]),
          .stated_fps = number_in(stream["r_frame_rate"]),
          .stated_frames = std::llround(std::min(number_in(stream["nb_frames"]), 1e15))};
}

std::vector<std::string> ffprobe_command(const File& file, std::string_view formats, int64_t pixels,
                                         std::string_view question) {
  const std::string ffprobe = find_ffprobe();
  if (ffprobe.empty())
    file.refuse("needs ffprobe, and none is beside ffmpeg or on PATH. Install the one of your ffmpeg");
  return command_of(ffprobe,
                    concat("-loglevel error -format_whitelist ", formats, " -max_pixels ", pixels, kInput, question));
}

// Of several video streams, this takes the largest as ffmpeg does, but favours the default one. Cover art is none. The
// size is 0 if ffprobe can't tell it.
VideoStream ask_ffprobe(const File& file, const DecodingLimits& limits) try {
  constexpr int64_t kPixelsForDefault = 5'000'000;
  constexpr std::string_view kQuestion =
      "-select_streams V -of json -show_entries format=format_name:stream_disposition=default:stream_tags=alpha_mode:"
      "stream=index,width,height,pix_fmt,color_space,color_transfer,field_order,codec_name,time_base,r_frame_rate,"
      "nb_frames";
  const Json answer =
      Json::parse(output_of(ffprobe_command(file, kFormats, limits.pixels, kQuestion), file, limits.stop));
  VideoStream best;
  int64_t best_score = 0;
  for (const Json& stream : answer["streams"].items()) {
    const VideoStream found = video_stream_of(stream, answer["format"]);
    const int64_t pixels = found.width * found.height;
    // An animated AVIF has a still image before its animation.
    const int64_t score = found.stated_frames == 1
                              ? std::min<int64_t>(pixels, 1)
                              : pixels + kPixelsForDefault * stream["disposition"]["default"].integer(0, 1);
    if (score <= best_score) continue;
    best = found;
    best_score = score;
  }
  return best;
} catch (const RunError&) {
  return {};
}

// A broadcast may be recorded from between two key frames, and a player shows nothing before the next.
std::optional<double> first_key_frame_in(const File& file, const DecodingLimits& limits) {
  constexpr std::string_view kQuestion =
      "-select_streams V:0 -read_intervals %+#1000 -show_entries packet=pts_time,flags -of json";
  const Json answer =
      Json::parse(output_of(ffprobe_command(file, kFormats, limits.pixels, kQuestion), file, limits.stop));
  for (const Json& packet : answer["packets"].items()) {
    if (packet["pts_time"] && packet["flags"].string_or("").starts_with('K')) return number_in(packet["pts_time"]);
  }
  return std::nullopt;
}

// ffmpeg says "Picture size 9000x8000 exceeds...". To ask ffprobe would be to decode the frame after all. The result is
// false if the log says nothing of a size.
bool check_picture_size(const File& file, const std::string& log, const DecodingLimits& limits) {
  constexpr std::string_view kSize = "Picture size ";
  const size_t start = log.find(kSize);
  if (start == std::string::npos) return false;
  std::istringstream words(log.substr(start + kSize.size()));
  int32_t width = 0;
  int32_t height = 0;
  if (char times = 0; words >> width >> times >> height) refuse_if_huge(file, width, height, limits);
  return true;
}

// A song's cover would otherwise pass for a video, and ffmpeg's own words for a missing stream name no cause.
void refuse_if_only_sound(const File& file, const DecodingLimits& limits) {
  AudioStream audio;
  try {
    audio = probe_audio(file, limits);
  } catch (const InputError&) {
    return;
  }
  if (audio.channels > 0 && !audio.video_start) refuse_as_no_image(file, "has sound, but no video");
}

}  // namespace

bool is_still(const File& file) {
  const std::string_view bytes = file.contents();
  return is_jpeg(bytes) || (is_png(bytes) && !png_chunk(bytes, "acTL")) ||
         (is_webp(bytes) && !webp_chunk(bytes, "ANIM"));
}

std::string arguments_for_frames(const File& file, const VideoStream& stream, std::string_view filters,
                                 int64_t most_frames, std::string_view format, const DecodingLimits& limits) {
  const std::string_view bytes = file.contents();
  std::string input = format_options(file);
  // Which of these formats ffmpeg would turn upright, and by which orientations, differs with its version.
  if (is_jpeg(bytes) || is_png(bytes) || is_webp(bytes)) input += " -noautorotate";
  // The decoders of videos and of TIFF would count harmless things as damage, such as a cut in an open group of
  // pictures.
  if (is_still(file)) input += " -err_detect explode";
  if (stream.has_alpha_beside && stream.codec == "vp8") input += " -c:v libvpx";
  if (stream.has_alpha_beside && stream.codec == "vp9") input += " -c:v libvpx-vp9";
  // Frames are renumbered to one a second so that none is repeated or dropped on the way out, which versions of ffmpeg
  // have no one option for. A filter can't count them, since ffmpeg starts its filters anew if the size changes.
  return concat("-loglevel error -nostdin -xerror -max_pixels ", limits.pixels, " -r 1 ", input, kInput,
                stream.index ? concat("-map 0:", *stream.index) : "-an -sn -dn", " -vf ", filters, " -r 1 -frames:v ",
                most_frames, " ", format, " pipe:1");
}

File decode_frames(const File& file, const VideoStream& stream, std::string_view filters, int64_t most_frames,
                   std::string_view format, const DecodingLimits& limits) {
  file.refuse_failed_download();
  if (file.contents().empty()) refuse_as_no_image(file, "is empty");
  const std::string arguments = arguments_for_frames(file, stream, filters, most_frames, format, limits);
  try {
    File frames;
    first_working_ffmpeg(
        [&](const std::string& ffmpeg) { frames = output_of(command_of(ffmpeg, arguments), file, limits.stop); });
    return frames;
  } catch (const RunError& error) {
    // ffmpeg decodes ahead, so it may meet a video's damage on the way to the first frame.
    const bool is_video = !is_still(file) && !check_picture_size(file, error.what(), limits) &&
                          !find_ffprobe().empty() && ask_ffprobe(file, limits).width > 0;
    refuse_frames(file, is_video ? "is damaged, or can't be decoded" : "is not an image or a video that can be read",
                  error, limits);
  }
}

void refuse_frames(const File& file, std::string_view cause, const RunError& error, const DecodingLimits& limits) {
  const std::string complaint = error.what();
  if (!check_picture_size(file, complaint, limits) && !is_still(file)) refuse_if_only_sound(file, limits);
  if (complaint.find("not on whitelist") != std::string::npos)
    refuse_as_no_image(file, concat(cause,
                                    ": its container is not among those that are read. If it is a video, `ffmpeg -i "
                                    "CLIP -c copy clip.mkv` repacks it"));
  refuse_as_no_image(file, concat(cause, ": ", complaint));
}

VideoStream probe_video(const File& file, const DecodingLimits& limits) {
  if (VideoStream stream = ask_ffprobe(file, limits); stream.width > 0) return stream;
  refuse_if_only_sound(file, limits);
  // If the file is at fault, this refuses it with the cause.
  if (decode_frames(file, {}, "scale=1:1", 1, "-f rawvideo", limits).contents().empty())
    refuse_as_no_image(file, "holds no image");
  file.refuse("needs ffprobe, and none that can read it is beside ffmpeg or on PATH. Install the one of your ffmpeg");
}

void list_video(const File& file, const VideoStream& stream, std::string_view entries, const DecodingLimits& limits,
                const std::function<void(std::string_view line)>& take) try {
  const std::string question =
      concat("-threads 0 -select_streams ", stream.index.value_or(0), " -of compact -show_entries ", entries);
  Process lister(ffprobe_command(file, kFormats, limits.pixels, question), file, limits.stop);
  std::string line;
  std::array<char, 4096> text{};
  while (const size_t count = lister.read(std::as_writable_bytes(std::span(text)))) {
    for (const char letter : std::span(text).first(count)) {
      if (letter == '\n') {
        take(std::exchange(line, {}));
      } else {
        line += letter;
      }
    }
  }
  // ffprobe succeeds on half of a file, and whole files have harmless errors too, so only its words tell.
  const std::string log = lister.log();
  check_picture_size(file, log, limits);
  if (log.find("partial file") != std::string::npos || log.find("ended prematurely") != std::string::npos)
    file.refuse("is cut short. Copy or download it again, or keep what is there with `ffmpeg -i CLIP whole.mp4`");
} catch (const RunError& error) {
  refuse_frames(file, "is not a video that can be read", error, limits);
}

AudioStream probe_audio(const File& file, const DecodingLimits& limits) {
  file.refuse_failed_download();
  const std::vector<std::string> command =
      ffprobe_command(file, concat(kFormats, ",", kAudioFormats), limits.pixels,
                      "-of json -show_entries format=format_name:stream_disposition=attached_pic:"
                      "stream=codec_type,channels,sample_rate,start_time");
  try {
    AudioStream audio;
    const Json answer = Json::parse(output_of(command, file, limits.stop));
    for (const Json& stream : answer["streams"].items()) {
      const std::string type = stream["codec_type"].string_or("");
      if (type == "audio" && audio.channels == 0) {
        audio.channels = stream["channels"].integer(0, INT32_MAX);
        audio.rate = std::llround(number_in(stream["sample_rate"]));
      }
      if (type == "video" && !audio.video_start && stream["disposition"]["attached_pic"].integer(0, 1) == 0)
        audio.video_start = number_in(stream["start_time"]);
    }
    if (audio.channels > 0 && audio.video_start && answer["format"]["format_name"].string_or("").starts_with("mpeg"))
      audio.video_start = first_key_frame_in(file, limits).value_or(*audio.video_start);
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

void refuse_if_long(const std::string& path, int64_t frames, const DecodingLimits& limits) {
  if (frames > limits.frames)
    throw InputError(concat(path, ": has more than ", limits.frames, " frames. Cut it shorter"));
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
