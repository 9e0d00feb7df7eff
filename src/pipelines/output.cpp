#include "pipelines/output.h"

#include <algorithm>
#include <filesystem>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "core/machine.h"
#include "core/text.h"
#include "formats/comment.h"
#include "formats/paths.h"
#include "formats/safetensors.h"
#include "mutoscope/error.h"
#include "pipelines/inputs.h"
#include "pipelines/record.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

constexpr const char* kVersionKey = "mutoscope.version";
constexpr const char* kVersion = "1";
constexpr const char* kFpsKey = "mutoscope.fps";
constexpr const char* kChunksKey = "mutoscope.chunks";
constexpr const char* kRecordKey = "mutoscope.record";
constexpr const char* kAudioLatents = "audio_latents";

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
  if (video.sound.channels > 0) entries.push_back({"audio", {video.sound.channels, video.sound.samples}});
  if (video.frames > 0) entries.push_back({"video", {video.frames, video.height, video.width, 3}});
  return entries;
}

std::string unused_name(const fs::path& folder, std::string stem) {
  std::erase(stem, '%');
  stem.resize(std::min<size_t>(stem.size(), 200));
  std::error_code error;
  fs::path path = folder / (stem + ".latents.safetensors");
  for (int n = 2; fs::exists(path, error); ++n) path = folder / concat(stem, "-", n, ".latents.safetensors");
  return path;
}

}  // namespace

bool holds_tensors(const std::string& path) { return ascii_lowercase(path).ends_with(".safetensors"); }

Metadata metadata_of(const OutputDescription& output) {
  Metadata metadata{
      {kVersionKey, kVersion}, {kFpsKey, concat(std::setprecision(10), output.video.fps)}, {kRecordKey, output.record}};
  const auto [first, later] = output.latents.chunking;
  if (output.latents.is_chunked()) metadata[kChunksKey] = concat(first, " ", later);
  return metadata;
}

void settle_frame(const Tensor& frame, int64_t index) {
  settle(frame, 0.5F, 0.5F, 0, concat("the VAE gave NaN or infinity in frame ", index));
}

void settle_sound(const Tensor& sound) { settle(sound, 1, 0, -1, "the vocoder gave NaN or infinity"); }

bool drops_sound(const OutputDescription& output) {
  return output.video.sound.channels > 0 && !output.path.empty() && !holds_tensors(output.path) &&
         !VideoWriter::carries_sound(output.path);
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
    throw InputError(output.path + ": --no-decode stops at the latents, so the output must end in .safetensors");
  }
  VideoWriter::check(output.path, output.video, inputs, stop);
  if (bytes > 0) check_writable(output.path, bytes, inputs);
}

OutputWriter::OutputWriter(const OutputDescription& output, const Tensor& sound, const std::stop_token& stop) {
  if (holds_tensors(output.path)) {
    tensors_.emplace(output.path);
    tensors_->write(safetensors_header(entries_of(output), metadata_of(output)));
    for (const Tensor& tensor : {output.latents.video, output.latents.audio, sound}) {
      if (tensor) tensors_->write(tensor);
    }
  } else if (!output.path.empty()) {
    video_.emplace(output.path, output.video, sound ? sound.floats() : std::span<float>(), output.record, stop);
  }
}

void OutputWriter::write(const Tensor& frame) {
  if (tensors_) tensors_->write(frame);
  if (video_) video_->write(frame.floats());
}

void OutputWriter::publish() {
  if (tensors_) tensors_->publish();
  if (video_) video_->publish();
}

std::string rescue_latents(const std::string& output, const Options& options,
                           const std::function<void(const std::string& path)>& save) {
  std::error_code error;
  const fs::path failed(output);
  std::string model = concat("-m ", std::quoted(options.model));
  for (const auto& [flag, part] : {std::pair("--diffusion-model", options.diffusion_model),
                                   {"--config", options.config},
                                   {"--vae", options.vae},
                                   {"--audio-vae", options.audio_vae}}) {
    if (!part.empty()) model += concat(" ", flag, " ", std::quoted(part));
  }
  for (const fs::path& folder : {failed.parent_path(), fs::temp_directory_path(error), fs::path(cache_folder())}) {
    if (folder == cache_folder()) fs::create_directories(folder, error);
    const std::string path = unused_name(folder, failed.stem());
    try {
      save(path);
      return concat("The latents are saved; finish with: mutoscope decode ", model, " ", std::quoted(path),
                    " -o VIDEO");
    } catch (const RunError&) {
      continue;
    }
  }
  return "The latents could not be saved either";
}

SavedLatents read_latents(const std::string& path, const Recipe& recipe) {
  const File file = File::open(path);
  const auto [tensors, metadata] = read_safetensors(file);
  if (metadata.contains(kVersionKey) && metadata.at(kVersionKey) != kVersion) {
    file.refuse("was written by a later version of Mutoscope. Upgrade to read it");
  }
  if (!tensors.contains("latents"))
    file.refuse("has no tensor named 'latents'. Use a .safetensors output of `generate`");
  const auto read = [&tensors](const std::string& name, const Shape& shape) {
    return convert(given_tensor(tensors.at(name), name, shape), DType::f32);
  };
  SavedLatents saved{.latents = {read("latents", recipe.video_shape())}};
  if (tensors.contains(kAudioLatents) && !recipe.audio_shape().empty())
    saved.latents.audio = read(kAudioLatents, recipe.audio_shape());
  if (double fps = 0; metadata.contains(kFpsKey) && std::istringstream(metadata.at(kFpsKey)) >> fps) saved.fps = fps;
  if (metadata.contains(kChunksKey)) {
    auto& [first, later] = saved.latents.chunking;
    if (!(std::istringstream(metadata.at(kChunksKey)) >> first >> later) || first < 1 || first > later ||
        later > 1 << 20)
      file.refuse(concat("has a damaged ", kChunksKey, " in its metadata"));
  }
  if (const auto record = parse_record(metadata.contains(kRecordKey) ? metadata.at(kRecordKey) : ""); !record.is_null())
    saved.record = record.dump(-1, ' ', true);
  return saved;
}

std::optional<std::string> read_record(const std::string& path, const std::stop_token& stop) {
  if (is_folder(path)) return std::nullopt;
  const File file = File::open(path);
  if (std::optional<std::string> comment = read_comment(file, stop)) return comment;
  // A safetensors file starts with the length of its header, in 8 bytes.
  if (file.contents().substr(0, 9).rfind('{') != 8 || file.contents().starts_with("GGUF")) return std::nullopt;
  Metadata metadata = read_safetensors(file).metadata;
  return metadata.contains(kVersionKey) ? std::optional(metadata[kRecordKey]) : std::nullopt;
}

}  // namespace mutoscope
