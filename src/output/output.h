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

// What a run leaves on disk. docs/formats.md describes the safetensors form.
struct OutputDescription {
  std::string path;    // empty for nothing
  Latents latents;     // placeholders until the run has made them
  VideoFormat video;   // of no frames if the run stops at the latents
  std::string record;  // of how it was made; empty for none
  LatentSpace space;
  // With these it replaces nothing, and `path` is only the name that it is likely to get.
  std::optional<FreeNames> names;
};

bool holds_tensors(const std::string& path);
// Of a safetensors output.
Metadata metadata_of(const OutputDescription& output);
// Gives an OutputFile or a VideoWriter its place, and returns that.
template <typename Writer>
std::string publish_as(Writer& writer, const std::string& path, const std::optional<FreeNames>& names) {
  if (names) return writer.publish(*names);
  writer.publish();
  return path;
}

// Brings what a decoder gave into its range, and throws a RunError if it is no number.
void settle_frame(const Tensor& frame, int64_t index);
void settle_audio(const Tensor& audio);

// Whether the output is of a kind that leaves a video's audio out.
bool drops_audio(const OutputDescription& output);
// Throws an InputError if the output could not be written, or is one of `inputs`. Tiles, and a chunk-by-chunk run's
// latents, wait beside it.
void check_output(const OutputDescription& output, bool tiled, std::span<const std::string> inputs,
                  const std::stop_token& stop);

class OutputWriter {
 public:
  // `audio` is f32 [channels, samples], if the video has any.
  OutputWriter(const OutputDescription& output, const Tensor& audio, const std::stop_token& stop);

  // f32 [height, width, 3]
  void write(const Tensor& frame);
  // Returns the output's path.
  std::string publish();

 private:
  std::string path_;
  std::optional<FreeNames> names_;
  std::optional<OutputFile> tensors_;
  std::optional<VideoWriter> video_;
};

// What stands in the place of an output's record, which may be empty. Nothing if the file is no video or latents.
std::optional<std::string> read_record(const std::string& path, const std::stop_token& stop);

}  // namespace mutoscope
