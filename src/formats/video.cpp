#include "formats/video.h"

#include <cmath>
#include <filesystem>
#include <fstream>
#include <iomanip>

#include "core/stop.h"
#include "core/text.h"
#include "formats/comment.h"
#include "formats/disk_tensor.h"
#include "formats/ffmpeg.h"
#include "formats/frame_names.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr std::string_view kStagedVideo = "video";
constexpr std::string_view kStagedAudio = "audio";
constexpr std::string_view kStagedMetadata = "metadata";

std::string extension_of(const std::string& path) { return ascii_lowercase(std::filesystem::path(path).extension()); }

// ffmpeg runs in the staging folder and writes fixed names, so it never interprets a name that the user chose.
std::string output_arguments(const std::string& path, int64_t frames) {
  // Left alone, ffmpeg converts by BT.601 and tags nothing, while players assume BT.709, and the colours shift.
  // The sharp filter keeps the edges of colours through many rounds of editing.
  constexpr std::string_view kBt709 =
      "-vf scale=out_color_matrix=bt709:out_range=tv:flags=lanczos+full_chroma_inp+accurate_rnd,format=yuv420p,"
      "setparams=colorspace=bt709:color_primaries=bt709:color_trc=bt709:range=tv";
  const std::string extension = extension_of(path);
  if (extension == ".mp4") return concat(kBt709, " -c:v libx264 -crf 17 -movflags +faststart -f mp4 ", kStagedVideo);
  if (extension == ".webm") return concat(kBt709, " -c:v libvpx-vp9 -crf 22 -b:v 0 -row-mt 1 -f webm ", kStagedVideo);
  // For one palette ffmpeg must hold every frame, so a long video gets one for each.
  if (extension == ".gif" && frames > 256)
    return concat("-vf split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1 -f gif ", kStagedVideo);
  if (extension == ".gif") return concat("-vf split[a][b];[a]palettegen[p];[b][p]paletteuse -f gif ", kStagedVideo);
  if (extension == ".png") return "-c:v png -start_number 0 -f image2 %d";
  throw InputError(path + ": unknown kind of output. End it in .mp4, .webm, .gif, .png or .safetensors");
}

// ffmpeg reads the frames from a pipe and the audio from a file, which is written here.
std::string stage_audio(const VideoFormat& format, const Tensor& audio, const Staging& staging) {
  const auto [channels, samples, rate] = format.audio;
  const auto length = std::llround(static_cast<double>(format.frames * rate) / format.fps);
  std::ofstream file(concat(staging.folder(), "/", kStagedAudio), std::ios::binary);
  for (const Span& piece : pieces_of(Tensor::placeholder({length, channels}), 0)) {
    const Tensor interleaved = Tensor::zeros({piece.count, channels});
    if (const int64_t stop = std::min(piece.stop(), samples); stop > piece.start) {
      copy_elements(audio.slice(1, piece.start, stop).permute({1, 0}), interleaved.slice(0, 0, stop - piece.start));
      drop_pages(audio);
    }
    file << bytes_of(interleaved);
  }
  if (!file.flush()) throw RunError(concat(staging.folder(), ": the audio can't be written: ", system_message(errno)));
  return concat("-f f32le -ar ", rate, " -ac ", channels, " -i ", kStagedAudio);
}

bool is_images(const std::string& path) { return extension_of(path) == ".gif" || extension_of(path) == ".png"; }

std::string stage_comment(std::string_view comment, const Staging& staging) {
  std::ofstream file(concat(staging.folder(), "/", kStagedMetadata));
  if (!(file << ffmpeg_metadata_of(comment) << std::flush))
    throw RunError(concat(staging.folder(), ": the metadata can't be written: ", system_message(errno)));
  return concat("-f ffmetadata -i ", kStagedMetadata, " ");
}

std::string encoder_arguments(const std::string& path, const VideoFormat& format, const Tensor& audio,
                              std::string_view comment, const Staging& staging) {
  const bool has_metadata = !is_images(path) && !comment.empty();
  std::string audio_arguments;
  if (format.audio.channels > 0 && VideoWriter::carries_audio(path)) {
    audio_arguments = stage_audio(format, audio, staging) +
                      (extension_of(path) == ".mp4" ? " -c:a aac" : " -c:a libopus") + " -b:a 192k ";
  }
  return concat("-loglevel error -xerror -f rawvideo -pixel_format rgb24 -video_size ", format.width, "x",
                format.height, " -framerate ", std::setprecision(10), format.fps, " -i pipe:0 ",
                has_metadata ? stage_comment(comment, staging) : "", audio_arguments,
                has_metadata ? "-map_metadata 1 " : "", output_arguments(path, format.frames));
}

void check_destinations(const std::string& path, int64_t frames, std::span<const std::string> inputs,
                        const std::stop_token& stop) {
  const bool numbered = destination_of(path, 0) != path;
  if (!numbered && frames > 1 && extension_of(path) == ".png")
    throw InputError(concat(path, ": one PNG can't hold ", frames, " frames. Number them, as in frame_%04d.png"));
  // The last name is the longest. Of the others, only one that is taken can be at fault.
  check_writable(destination_of(path, frames - 1), 0, inputs);
  for (int64_t frame = 0; numbered && frame + 1 < frames; ++frame) {
    throw_if_stopped(stop);
    check_replaceable(destination_of(path, frame), inputs);
  }
}

// Only a trial shows that a build of ffmpeg has the encoders.
std::string tried_ffmpeg(const std::string& path, const VideoFormat& format, const std::stop_token& stop) {
  constexpr int64_t kSide = 16;
  const VideoFormat tiny{kSide, kSide, 1, format.fps, {format.audio.channels, 0, format.audio.rate}};
  return first_working_ffmpeg([&](const std::string& ffmpeg) {
    const Staging staging(destination_of(path, 0));
    Process trial(command_of(ffmpeg, encoder_arguments(path, tiny, {}, "trial", staging)), staging.folder(), stop);
    trial.write(std::string(kSide * kSide * 3, '\0'));
    trial.finish();
  });
}

// Frames can't be sent twice, so the choice among several programs comes before the first.
std::string ffmpeg_for(const std::string& path, const VideoFormat& format, const std::stop_token& stop) {
  const std::vector<std::string> found = find_ffmpegs();
  return found.size() == 1 ? found[0] : tried_ffmpeg(path, format, stop);
}

}  // namespace

void VideoWriter::check(const std::string& path, const VideoFormat& format, std::span<const std::string> inputs,
                        const std::stop_token& stop) {
  if (extension_of(path) == ".gif" && format.fps > 50)
    throw InputError(path + ": a GIF can't play faster than 50 frames a second. Lower --fps, or write .mp4");
  output_arguments(path, 1);  // refuses an unknown kind
  check_destinations(path, format.frames, inputs, stop);
  try {
    tried_ffmpeg(path, format, stop);
  } catch (const RunError& error) {
    throw InputError(concat(path, ": can't be encoded: ", error.what(),
                            ". Name a full build of ffmpeg in MUTOSCOPE_FFMPEG, or choose another output"));
  }
}

std::string VideoWriter::note_on_stale_frames(const std::string& path, int64_t frames) {
  const std::string next = destination_of(path, frames);
  if (std::error_code error; next == path || !std::filesystem::exists(next, error)) return "";
  return next + " and the frames after it are an earlier clip's, and are left as they are";
}

bool VideoWriter::carries_audio(const std::string& path) {
  return extension_of(path) == ".mp4" || extension_of(path) == ".webm";
}

VideoWriter::VideoWriter(const std::string& path, const VideoFormat& format, const Tensor& audio, std::string comment,
                         const std::stop_token& stop)
    : path_(path),
      format_(format),
      comment_(std::move(comment)),
      staging_(destination_of(path, 0)),
      encoder_(command_of(ffmpeg_for(path, format, stop), encoder_arguments(path, format, audio, comment_, staging_)),
               staging_.folder(), stop) {}

void VideoWriter::write(std::span<const float> rgb) {
  std::string bytes(rgb.size(), '\0');
  for (size_t i = 0; i < rgb.size(); ++i) bytes[i] = static_cast<char>(std::lrint(rgb[i] * 255));
  encoder_.write(bytes);
  ++written_;
}

void VideoWriter::publish() {
  finish();
  staging_.publish(moves_to(path_));
}

std::string VideoWriter::publish(const FreeNames& names) {
  finish();
  int64_t number = 1;
  while (!staging_.publish_if_free(moves_to(names.at(number)), destination_of(names.original, 0))) ++number;
  return names.at(number);
}

void VideoWriter::finish() {
  // ffmpeg reads the audio in step with the frames, so the file can still be cut to a video that has ended early.
  if (std::error_code absent; written_ < format_.frames) {
    const auto samples = std::llround(static_cast<double>(written_ * format_.audio.rate) / format_.fps);
    std::filesystem::resize_file(concat(staging_.folder(), "/", kStagedAudio),
                                 samples * format_.audio.channels * sizeof(float), absent);
  }
  encoder_.finish();
  if (!is_images(path_) && comment_ != encoded_comment_)
    overwrite_comment(concat(staging_.folder(), "/", kStagedVideo), encoded_comment_, comment_);
  if (!is_images(path_) || comment_.empty()) return;
  for (const Staging::Move& move : moves_to(path_)) add_comment(concat(staging_.folder(), "/", move.name), comment_);
}

std::vector<Staging::Move> VideoWriter::moves_to(const std::string& path) const {
  if (extension_of(path_) != ".png") return {{std::string(kStagedVideo), path}};
  std::vector<Staging::Move> moves(written_);
  for (int64_t frame = 0; frame < written_; ++frame)
    moves[frame] = {std::to_string(frame), destination_of(path, frame)};
  return moves;
}

}  // namespace mutoscope
