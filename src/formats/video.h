#pragma once

#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "formats/process.h"
#include "formats/staging.h"

namespace mutoscope {

struct AudioFormat {
  int64_t channels = 0;  // 0 for none
  int64_t samples = 0;
  int64_t rate = 0;
};

struct VideoFormat {
  int64_t width;
  int64_t height;
  int64_t frames;
  double fps;
  AudioFormat audio;
};

// Encodes frames as they come, through the ffmpeg program. The path's ending chooses .mp4, .webm, .gif or .png, and a
// PNG's name holds a counter such as %04d unless there is one frame.
class VideoWriter {
 public:
  // Throws an InputError if such a video could not be written, so that a run can fail before its long work.
  static void check(const std::string& path, const VideoFormat& format, std::span<const std::string> inputs,
                    const std::stop_token& stop);

  // What to say if an earlier, longer sequence of PNGs goes on after the last of these. Empty otherwise.
  static std::string note_on_stale_frames(const std::string& path, int64_t frames);

  // Only .mp4 and .webm do.
  static bool carries_audio(const std::string& path);

  // `audio` is f32 [channels, samples], or absent. It starts with the first frame, and is cut or filled with silence to
  // end with the last. A `comment` that is not empty goes into the metadata, of every PNG in a sequence.
  VideoWriter(const std::string& path, const VideoFormat& format, const Tensor& audio, std::string comment,
              const std::stop_token& stop);

  // [height, width, 3] in 0..1
  void write(std::span<const float> rgb);
  // The new comment is as long as the old, so that it can be written over it.
  void replace_comment(std::string comment) { comment_ = std::move(comment); }
  // Until this returns, nothing is at the path. There may be fewer frames than the format has.
  void publish();
  // The same under one of these names, which it returns. Those of a sequence hold its counter.
  std::string publish(const FreeNames& names);

 private:
  void finish();
  std::vector<Staging::Move> moves_to(const std::string& path) const;

  std::string path_;
  VideoFormat format_;
  std::string comment_;
  std::string encoded_comment_ = comment_;  // The encoder was started with this one.
  int64_t written_ = 0;
  Staging staging_;
  Process encoder_;
};

}  // namespace mutoscope
