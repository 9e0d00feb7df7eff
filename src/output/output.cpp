#include "output/output.h"

#include <algorithm>

#include "core/text.h"
#include "formats/comment.h"
#include "formats/disk_tensor.h"
#include "formats/paths.h"
#include "formats/safetensors.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

void settle(const Tensor& decoded, float scale, float offset, float least, const std::string& fault) {
  if (!all_finite(decoded)) throw RunError(fault + ". Its weights may be damaged");
  for (float& value : decoded.floats()) value = std::clamp(value * scale + offset, least, 1.0F);
}

std::vector<TensorEntry> entries_of(const OutputDescription& output) {
  const auto entry = [](const char* name, const Tensor& latents) {
    return TensorEntry{name, latents.unsqueeze(0).shape()};
  };
  const VideoFormat& video = output.video;
  std::vector entries{entry("latents", output.latents.video)};
  if (output.latents.audio) entries.push_back(entry(kAudioLatents, output.latents.audio));
  if (video.audio.channels > 0) entries.push_back({"audio", {video.audio.channels, video.audio.samples}});
  if (video.frames > 0) entries.push_back({"video", {video.frames, video.height, video.width, 3}});
  return entries;
}

}  // namespace

bool holds_tensors(const std::string& path) { return ascii_lowercase(path).ends_with(".safetensors"); }

Metadata metadata_of(const OutputDescription& output) {
  return metadata_of(SavedLatents{output.latents, output.video.fps, output.record, output.space, output.past_frames,
                                  output.video.audio.rate});
}

void settle_frame(const Tensor& frame, int64_t index) {
  settle(frame, 0.5F, 0.5F, 0, concat("the VAE gave NaN or infinity in frame ", index));
}

void settle_audio(const Tensor& audio) {
  for_each_piece(audio, [](const Tensor& piece) { settle(piece, 1, 0, -1, "the vocoder gave NaN or infinity"); });
}

bool drops_audio(const OutputDescription& output) {
  return output.video.audio.channels > 0 && !output.path.empty() && !holds_tensors(output.path) &&
         !VideoWriter::carries_audio(output.path);
}

void check_output(const OutputDescription& output, bool tiled, std::span<const std::string> inputs,
                  const std::stop_token& stop) {
  if (output.path.empty()) return;
  int64_t bytes = tiled ? output.video.frames * output.video.height * output.video.width * 3 * size_of(DType::f32) : 0;
  if (output.latents.is_chunked()) bytes += output.latents.video.bytes();
  if (holds_tensors(output.path)) {
    for (const TensorEntry& entry : entries_of(output)) bytes += element_count(entry.shape) * size_of(entry.dtype);
    return check_writable(output.path, bytes, inputs);
  }
  if (output.video.frames == 0) {
    throw InputError(message(output.path, ": {decode} stops at the latents, so the output must end in .safetensors"));
  }
  VideoWriter::check(output.path, output.video, inputs, stop);
  if (bytes > 0) check_writable(output.path, bytes, inputs);
}

OutputWriter::OutputWriter(const OutputDescription& output, const Tensor& audio, const std::stop_token& stop)
    : path_(output.path), names_(output.names) {
  if (holds_tensors(output.path)) {
    tensors_.emplace(output.path);
    tensors_->write(safetensors_header(entries_of(output), metadata_of(output)));
    for (const Tensor& tensor : {output.latents.video, output.latents.audio, audio}) {
      if (tensor) tensors_->write(tensor);
    }
  } else if (!output.path.empty()) {
    video_.emplace(output.path, output.video, audio, output.record, stop);
  }
}

void OutputWriter::write(const Tensor& frame) {
  if (tensors_) tensors_->write(frame);
  if (video_) video_->write(frame.floats());
}

std::string OutputWriter::publish() {
  if (tensors_) return publish_as(*tensors_, path_, names_);
  return video_ ? publish_as(*video_, path_, names_) : "";
}

std::optional<std::string> read_record(const std::string& path, const std::stop_token& stop) {
  if (is_folder(path)) return std::nullopt;
  const File file = File::open(path);
  if (std::optional<std::string> comment = read_comment(file, stop)) return comment;
  if (!is_safetensors(file)) return std::nullopt;
  return record_in(read_safetensors(file).metadata);
}

}  // namespace mutoscope
