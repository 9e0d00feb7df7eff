#pragma once

#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "core/tensor.h"
#include "formats/safetensors.h"
#include "formats/staging.h"
#include "formats/video.h"
#include "output/saved_latents.h"

namespace mutoscope {

// An OutputDescription says what a run leaves on disk. docs/formats.md describes the safetensors form.
struct OutputDescription {
  std::string path;    // If the path is empty, nothing is written.
  Latents latents;     // The latents are placeholders until the run has made them.
  VideoFormat video;   // The video has no frames if the run stops at the latents.
  std::string record;  // The record says how the video was made, and may be empty.
  LatentSpace space;
  // If `names` is set, the output replaces no file, and `path` is only the name that it is likely to get.
  std::optional<FreeNames> names;
  // These two are set if the video is joined with footage. With the flags, `decode` would join the latents likewise.
  std::optional<int64_t> past_frames;
  std::string footage_flags;
};

bool holds_tensors(const std::string& path);
// The result is the metadata of a safetensors output.
Metadata metadata_of(const OutputDescription& output);
// `publish_as` moves the file of an OutputFile or a VideoWriter into place, and returns its path.
template <typename Writer>
std::string publish_as(Writer& writer, const std::string& path, const std::optional<FreeNames>& names) {
  if (names) return writer.publish(*names);
  writer.publish();
  return path;
}

// These functions scale and clamp a decoder's output to its range, and throw a RunError for NaN or infinity.
void settle_frame(const Tensor& frame, int64_t index);
void settle_audio(const Tensor& audio);

// The result is true if the video has audio that the output's format can't carry.
bool drops_audio(const OutputDescription& output);
// `check_output` throws an InputError if the output could not be written, or is one of `inputs`. Tiles and a
// chunk-by-chunk run's latents need disk space beside the output too.
void check_output(const OutputDescription& output, bool tiled, std::span<const std::string> inputs,
                  const std::stop_token& stop);

class OutputWriter {
 public:
  // `audio` is f32 [channels, samples], if the video has any.
  OutputWriter(const OutputDescription& output, const Tensor& audio, const std::stop_token& stop);

  // f32 [height, width, 3]
  void write(const Tensor& frame);
  // The result is the output's path.
  std::string publish();

 private:
  std::string path_;
  std::optional<FreeNames> names_;
  std::optional<OutputFile> tensors_;
  std::optional<VideoWriter> video_;
};

// The result is the text that is stored as an output's record, which may be empty. It is nullopt if the file holds
// neither a video nor latents.
std::optional<std::string> read_record(const std::string& path, const std::stop_token& stop);

}  // namespace mutoscope
