#pragma once

#include <optional>
#include <string>

#include "engine/recipe.h"
#include "formats/safetensors.h"

// Latents are saved in a safetensors file, which docs/formats.md describes.
namespace mutoscope {

constexpr const char* kAudioLatents = "audio_latents";
// An unfinished run's file has these two tensors in place of `latents`.
constexpr const char* kUnfinishedLatents = "unfinished_latents";
constexpr const char* kFinishedFrames = "finished_frames";
// If it has audio latents, this many of their moments are finished. Without this tensor, all are.
constexpr const char* kFinishedAudio = "finished_audio";

// A LatentSpace identifies the VAE that latents were made for, since only that VAE turns them into the right video.
// Any field may be empty.
struct LatentSpace {
  // The result's `vae` is empty if the model came without a VAE.
  static LatentSpace of(const ModelFolder& model, const std::stop_token& stop);

  bool has_family_of(const LatentSpace& other) const;
  bool has_vae_of(const LatentSpace& other) const;

  std::string family;
  // `vae` has the signs of the decoder's first weights, as + and -. Signs outlast a change of format, rounding and
  // fine-tuning.
  std::string vae;
  // `statistics` has the signs of the latents' means, if the VAE stores them. Two decoders for the same latents share
  // them.
  std::string statistics;
};

struct SavedLatents {
  Latents latents;
  std::optional<double> fps;
  std::string record;  // The record is empty if the file has none.
  LatentSpace space;
  // This is set if the video was joined with footage. So many of the latents' frames are the end of a clip.
  std::optional<int64_t> past_frames;
  int64_t sample_rate = 0;  // The file's audio has this rate, if it has any.
};

Metadata metadata_of(const SavedLatents& saved);
LatentSpace space_in(const Metadata& metadata);
// The result is empty if the metadata have no record, and nullopt if another program wrote them.
std::optional<std::string> record_in(const Metadata& metadata);
// The file may change once it has been read, so the result is a copy of `tensor`, whose time is its axis 1. A long one
// is a disk tensor beside `output`.
Tensor copied_from(const File& file, const Tensor& tensor, const std::string& output);
// The result depends on the file's contents, and not on its name.
bool is_safetensors(const File& file);
// `read_latents` refuses latents whose space differs from `own`. Long ones are copied to disk tensors beside `output`.
SavedLatents read_latents(const std::string& path, const Recipe& recipe, const LatentSpace& own,
                          const std::string& output);

}  // namespace mutoscope
