#include "output/saved_latents.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <numeric>

#include "core/text.h"
#include "engine/encoded_clip.h"
#include "engine/inputs.h"
#include "formats/disk_tensor.h"
#include "settings/record.h"

namespace mutoscope {
namespace {

constexpr int64_t kHighestSampleRate = 1'000'000;

constexpr const char* kVersionKey = "mutoscope.version";
constexpr const char* kVersion = "1";
constexpr const char* kFpsKey = "mutoscope.fps";
constexpr const char* kChunksKey = "mutoscope.chunks";
constexpr const char* kPastKey = "mutoscope.past_frames";
constexpr const char* kSampleRateKey = "mutoscope.sample_rate";
constexpr const char* kRecordKey = "mutoscope.record";
constexpr const char* kFamilyKey = "mutoscope.family";
constexpr const char* kVaeKey = "mutoscope.vae";
constexpr const char* kStatisticsKey = "mutoscope.statistics";

std::string entry_of(const Metadata& metadata, const char* key) {
  return metadata.contains(key) ? metadata.at(key) : "";
}

std::optional<int64_t> count_in(const File& file, const Metadata& metadata, const char* key, int64_t most) {
  if (!metadata.contains(key)) return std::nullopt;
  int64_t count = 0;
  if (!(std::istringstream(metadata.at(key)) >> count) || count < 0 || count > most)
    file.refuse(concat("has a damaged ", key, " in its metadata"));
  return count;
}

std::string signs_of(const StoredTensor& matrix, const std::stop_token& stop) {
  constexpr int64_t kSigns = 256;
  const int64_t width = element_count(matrix.shape) / matrix.shape[0];
  matrix.file.prepare(stop);
  const Tensor rows =
      convert(matrix.slice({0, std::min(ceil_div(kSigns, width), matrix.shape[0])}).values(), DType::f32);
  matrix.finish_reading();
  std::string signs;
  for (const float value : rows.floats().first(std::min(kSigns, rows.count())))
    signs += std::signbit(value) ? '-' : '+';
  return signs;
}

void check_space(const File& file, const Metadata& metadata, const LatentSpace& own) {
  const LatentSpace saved = space_in(metadata);
  const nlohmann::ordered_json record = parse_record(entry_of(metadata, kRecordKey));
  std::string remedy = ". Give -m the model that made them";
  if (record.contains("model") && record["model"].is_string())
    remedy += ", " + quote(record["model"].get<std::string>());
  if (!saved.has_family_of(own))
    file.refuse(
        concat("holds latents of the family ", quote(saved.family), ", but this model is ", own.family, remedy));
  if (!saved.has_vae_of(own))
    file.refuse(concat("holds latents for another VAE than this model's", remedy, ", or choose a VAE with --vae"));
}

// The result is the start of `latents`, of the length that the tensor `name` holds.
Tensor finished_part_of(const Tensor& latents, const Inputs& tensors, const char* name) {
  const StoredTensor& stored = tensors.at(name);
  int64_t count = 0;
  if (stored.dtype == DType::i64 && stored.bytes() == sizeof count)
    std::memcpy(&count, stored.file.read(stored.offset, sizeof count).data(), sizeof count);
  if (count < 1 || count > latents.size(1)) stored.file.refuse(concat("has a damaged ", name));
  return latents.slice(1, 0, count);
}

Tensor video_latents_in(const File& file, const Inputs& tensors, const Shape& shape) {
  if (tensors.contains("latents")) return given_tensor(tensors.at("latents"), "latents", shape);
  if (!tensors.contains(kUnfinishedLatents) || !tensors.contains(kFinishedFrames))
    file.refuse("has no tensor named 'latents'. Use a .safetensors output of `generate`");
  return finished_part_of(given_tensor(tensors.at(kUnfinishedLatents), kUnfinishedLatents, shape), tensors,
                          kFinishedFrames);
}

}  // namespace

LatentSpace LatentSpace::of(const ModelFolder& model, const std::stop_token& stop) {
  const Checkpoint vae = model.checkpoint_if_readable("vae").value_or(Checkpoint());
  LatentSpace space{std::string(model.family().name)};
  for (const auto& [name, tensor] : vae.tensors) {
    if (tensor.bytes() == 0) continue;
    if (space.vae.empty() && name.starts_with("decoder.") && name.ends_with(".weight") && tensor.shape.size() >= 2)
      space.vae = signs_of(tensor, stop);
    if (name == "latents_mean" && tensor.shape.size() == 1) space.statistics = signs_of(tensor, stop);
  }
  return space;
}

bool LatentSpace::has_family_of(const LatentSpace& other) const {
  return family.empty() || other.family.empty() || family == other.family;
}

// Unrelated weights agree in half of their signs.
bool LatentSpace::has_vae_of(const LatentSpace& other) const {
  if (vae.empty() || other.vae.empty()) return true;
  if (!statistics.empty() && statistics == other.statistics) return true;
  if (vae.size() != other.vae.size()) return false;
  const size_t agreed =
      std::transform_reduce(vae.begin(), vae.end(), other.vae.begin(), size_t{0}, std::plus(), std::equal_to());
  return 4 * agreed >= 3 * vae.size();
}

Metadata metadata_of(const SavedLatents& saved) {
  Metadata metadata{{kVersionKey, kVersion},
                    {kRecordKey, saved.record},
                    {kFamilyKey, saved.space.family},
                    {kVaeKey, saved.space.vae},
                    {kStatisticsKey, saved.space.statistics}};
  std::erase_if(metadata, [](const auto& entry) { return entry.second.empty(); });
  if (saved.fps) metadata[kFpsKey] = concat(std::setprecision(10), *saved.fps);
  if (saved.past_frames) metadata[kPastKey] = concat(*saved.past_frames);
  if (saved.sample_rate > 0) metadata[kSampleRateKey] = concat(saved.sample_rate);
  const auto [first, later] = saved.latents.chunking;
  if (saved.latents.is_chunked()) metadata[kChunksKey] = concat(first, " ", later);
  return metadata;
}

LatentSpace space_in(const Metadata& metadata) {
  return {entry_of(metadata, kFamilyKey), entry_of(metadata, kVaeKey), entry_of(metadata, kStatisticsKey)};
}

std::optional<std::string> record_in(const Metadata& metadata) {
  return metadata.contains(kVersionKey) ? std::optional(entry_of(metadata, kRecordKey)) : std::nullopt;
}

Tensor copied_from(const File& file, const Tensor& tensor, const std::string& output) {
  if (pieces_of(tensor, 1).size() == 1) return convert(tensor, DType::f32);
  Tensor copy = tensor.rank() == 4 ? disk_latents(tensor.shape(), output) : disk_tensor(tensor.shape(), output);
  for (int64_t channel = 0; channel < tensor.size(0); ++channel) {
    for (const Span& piece : pieces_of(tensor, 1)) {
      copy_elements(tensor[channel].slice(0, piece.start, piece.stop()),
                    copy[channel].slice(0, piece.start, piece.stop()));
      drop_pages(copy);
      file.finish_reading();
    }
  }
  return copy;
}

// A safetensors file starts with the length of its header in 8 bytes, and the header is JSON.
bool is_safetensors(const File& file) {
  return file.contents().substr(0, 9).ends_with(std::string_view("\0\0\0\0{", 5));
}

SavedLatents read_latents(const std::string& path, const Recipe& recipe, const LatentSpace& own,
                          const std::string& output) {
  const File file = File::open(path);
  const auto [tensors, metadata] = read_safetensors(file);
  if (metadata.contains(kVersionKey) && metadata.at(kVersionKey) != kVersion) {
    file.refuse("was written by a later version of Mutoscope. Upgrade to read it");
  }
  check_space(file, metadata, own);
  SavedLatents saved{.latents = {copied_from(file, video_latents_in(file, tensors, recipe.video_shape()), output)},
                     .space = space_in(metadata)};
  if (tensors.contains(kAudioLatents) && !recipe.audio_shape().empty()) {
    Tensor audio = given_tensor(tensors.at(kAudioLatents), kAudioLatents, recipe.audio_shape());
    if (tensors.contains(kFinishedAudio)) audio = finished_part_of(audio, tensors, kFinishedAudio);
    saved.latents.audio = copied_from(file, audio, output);
  }
  file.finish_reading();
  if (double fps = 0; std::istringstream(entry_of(metadata, kFpsKey)) >> fps) saved.fps = fps;
  saved.past_frames = count_in(file, metadata, kPastKey, INT32_MAX);
  saved.sample_rate = count_in(file, metadata, kSampleRateKey, kHighestSampleRate).value_or(0);
  if (metadata.contains(kChunksKey)) {
    auto& [first, later] = saved.latents.chunking;
    if (!(std::istringstream(metadata.at(kChunksKey)) >> first >> later) || first < 1 || first > later ||
        later > 1 << 20)
      file.refuse(concat("has a damaged ", kChunksKey, " in its metadata"));
  }
  if (const auto record = parse_record(entry_of(metadata, kRecordKey)); !record.is_null())
    saved.record = record.dump(-1, ' ', true);
  return saved;
}

}  // namespace mutoscope
