#include "formats/video.h"

#include <cmath>
#include <filesystem>
#include <fstream>
#include <iomanip>

#include "core/text.h"
#include "formats/ffmpeg.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr std::string_view kStagedVideo = "video";
constexpr std::string_view kStagedSound = "sound";

std::string extension_of(const std::string& path) { return ascii_lowercase(std::filesystem::path(path).extension()); }

// ffmpeg runs in the staging folder and writes fixed names, so it never interprets a name that the user chose.
std::string output_arguments(const std::string& path) {
  // Left alone, ffmpeg converts by BT.601 and tags nothing, while players assume BT.709, and the colours shift.
  constexpr std::string_view kBt709 =
      "-vf scale=out_color_matrix=bt709:out_range=tv:flags=accurate_rnd,format=yuv420p,"
      "setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709:range=tv";
  const std::string extension = extension_of(path);
  if (extension == ".mp4") return concat(kBt709, " -c:v libx264 -crf 17 -movflags +faststart -f mp4 ", kStagedVideo);
  if (extension == ".webm") return concat(kBt709, " -c:v libvpx-vp9 -crf 22 -b:v 0 -row-mt 1 -f webm ", kStagedVideo);
  if (extension == ".gif") return concat("-vf split[a][b];[a]palettegen[p];[b][p]paletteuse -f gif ", kStagedVideo);
  if (extension == ".png") return "-c:v png -start_number 0 -f image2 %d";
  throw InputError(path + ": unknown kind of output. End it in .mp4, .webm, .gif, .png or .safetensors");
}

// ffmpeg reads the frames from a pipe and the sound from a file, which is written here.
std::string stage_sound(const VideoFormat& format, std::span<const float> sound, const Staging& staging) {
  const auto [channels, samples, rate] = format.sound;
  const auto length = std::llround(static_cast<double>(format.frames * rate) / format.fps);
  std::ofstream file(concat(staging.folder(), "/", kStagedSound), std::ios::binary);
  for (int64_t i = 0; i < length * channels; ++i) {
    const float value = i / channels < samples ? sound[i % channels * samples + i / channels] : 0;
    file.write(reinterpret_cast<const char*>(&value), sizeof value);
  }
  if (!file.flush()) throw RunError(concat(staging.folder(), ": the sound can't be written: ", system_message(errno)));
  return concat("-f f32le -ar ", rate, " -ac ", channels, " -i ", kStagedSound);
}

std::vector<std::string> encoder_command(const std::string& path, const VideoFormat& format,
                                         std::span<const float> sound, const Staging& staging) {
  std::string sound_arguments;
  if (format.sound.channels > 0 && VideoWriter::carries_sound(path)) {
    sound_arguments = stage_sound(format, sound, staging) +
                      (extension_of(path) == ".mp4" ? " -c:a aac" : " -c:a libopus") + " -b:a 192k ";
  }
  std::istringstream words(concat("-loglevel error -xerror -f rawvideo -pixel_format rgb24 -video_size ", format.width,
                                  "x", format.height, " -framerate ", std::setprecision(10), format.fps, " -i pipe:0 ",
                                  sound_arguments, output_arguments(path)));
  std::vector<std::string> command{find_ffmpeg()};
  for (std::string word; words >> word;) command.push_back(word);
  return command;
}

std::vector<std::string> destinations_of(const std::string& path, int64_t frames) {
  if (extension_of(path) != ".png") return {path};
  const size_t percent = path.rfind('%');
  const size_t letter = percent == std::string::npos ? percent : path.find_first_not_of("0123456789", percent + 1);
  if (letter == std::string::npos || path[letter] != 'd' || letter - percent > 3 ||
      path.find('/', percent) != std::string::npos) {
    if (frames == 1) return {path};
    throw InputError(concat(path, ": one PNG can't hold ", frames, " frames. Number them, as in frame_%04d.png"));
  }
  const int digits = std::stoi("0" + path.substr(percent + 1, letter - percent - 1));
  std::vector<std::string> names;
  names.reserve(frames);
  for (int64_t frame = 0; frame < frames; ++frame) {
    names.push_back(
        concat(path.substr(0, percent), std::setfill('0'), std::setw(digits), frame, path.substr(letter + 1)));
  }
  return names;
}

}  // namespace

void VideoWriter::check(const std::string& path, const VideoFormat& format, std::span<const std::string> inputs,
                        const std::stop_token& stop) {
  if (extension_of(path) == ".gif" && format.fps > 50)
    throw InputError(path + ": a GIF can't play faster than 50 frames a second. Lower --fps, or write .mp4");
  constexpr int64_t kSide = 16;
  const VideoFormat tiny{kSide, kSide, 1, format.fps, {format.sound.channels, 0, format.sound.rate}};
  output_arguments(path);  // refuses an unknown kind
  const std::vector<std::string> destinations = destinations_of(path, format.frames);
  for (const std::string& destination : destinations) check_writable(destination, 0, inputs);
  // Only a trial shows that this build of ffmpeg has the encoder.
  try {
    const Staging staging(destinations.front());
    Process trial(encoder_command(path, tiny, {}, staging), staging.folder(), stop);
    trial.write(std::string(kSide * kSide * 3, '\0'));
    trial.finish();
  } catch (const RunError& error) {
    throw InputError(concat(path, ": can't be encoded: ", error.what(),
                            ". Name a full build of ffmpeg in MUTOSCOPE_FFMPEG, or choose another output"));
  }
}

std::string VideoWriter::stale_frame_after(const std::string& path, int64_t frames) {
  if (destinations_of(path, 1)[0] == path) return "";
  std::error_code error;
  const std::string next = destinations_of(path, frames + 1).back();
  return std::filesystem::exists(next, error) ? next : "";
}

bool VideoWriter::carries_sound(const std::string& path) {
  return extension_of(path) == ".mp4" || extension_of(path) == ".webm";
}

VideoWriter::VideoWriter(const std::string& path, const VideoFormat& format, std::span<const float> sound,
                         std::stop_token stop)
    : destinations_(destinations_of(path, format.frames)),
      images_(extension_of(path) == ".png"),
      staging_(destinations_.front()),
      encoder_(encoder_command(path, format, sound, staging_), staging_.folder(), std::move(stop)) {}

void VideoWriter::write(std::span<const float> rgb) {
  std::string bytes(rgb.size(), '\0');
  for (size_t i = 0; i < rgb.size(); ++i) bytes[i] = static_cast<char>(std::lrint(rgb[i] * 255));
  encoder_.write(bytes);
}

void VideoWriter::publish() {
  encoder_.finish();
  for (size_t i = 0; i < destinations_.size(); ++i) {
    staging_.publish(images_ ? std::to_string(i) : std::string(kStagedVideo), destinations_[i]);
  }
}

}  // namespace mutoscope
