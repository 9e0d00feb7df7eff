#pragma once

#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "core/tensor.h"
#include "formats/staging.h"
#include "formats/video.h"

namespace mutoscope {

// What a run leaves on disk. docs/formats.md describes the safetensors form.
struct OutputDescription {
  std::string path;   // empty for nothing
  Shape latents;      // [channels, frames, height, width]
  VideoFormat video;  // of no frames if the run stops at the latents
};

// Throws an InputError if the output could not be written, or is one of `inputs`.
void check_output(const OutputDescription& output, std::span<const std::string> inputs, const std::stop_token& stop);

class OutputWriter {
 public:
  OutputWriter(const OutputDescription& output, const Tensor& latents, std::stop_token stop);

  // f32 [height, width, 3]
  void write(const Tensor& frame);
  void publish();

 private:
  std::optional<OutputFile> tensors_;
  std::optional<VideoWriter> video_;
};

// Saves the latents of a run whose output has failed: beside it or, failing that, in the temporary or the cache folder.
// Returns what to tell the user.
std::string rescue_latents(const OutputDescription& output, const Tensor& latents, const std::string& model);

struct SavedLatents {
  Tensor latents;  // f32 [channels, frames, height, width]
  std::optional<double> fps;
};

SavedLatents read_latents(const std::string& path, int64_t channels);

}  // namespace mutoscope
