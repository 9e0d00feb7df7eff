#pragma once

#include <optional>
#include <string>

#include "engine/recipe.h"
#include "formats/safetensors.h"

// Latents in a safetensors file, which docs/formats.md describes.
namespace mutoscope {

constexpr const char* kAudioLatents = "audio_latents";
// An unfinished run's file has these two in place of `latents`.
constexpr const char* kUnfinishedLatents = "unfinished_latents";
constexpr const char* kFinishedFrames = "finished_frames";

// What latents mean, which only the VAE that they were made for can turn into the right video. Either may be empty.
struct LatentSpace {
  // It has no `vae` if the model came without one.
  static LatentSpace of(const ModelFolder& model, const std::stop_token& stop);

  bool has_family_of(const LatentSpace& other) const;
  bool has_vae_of(const LatentSpace& other) const;

  std::string family;
  // The signs of the decoder's first weights, as + and -. They outlast a change of format, rounding and fine-tuning.
  std::string vae;
};

struct SavedLatents {
  Latents latents;
  std::optional<double> fps;
  std::string record;  // empty if it has none
  LatentSpace space;
};

Metadata metadata_of(const SavedLatents& saved);
LatentSpace space_in(const Metadata& metadata);
// It is empty if they have no record, and nothing if the metadata are another program's.
std::optional<std::string> record_in(const Metadata& metadata);
// Refuses latents of another space than `own`.
SavedLatents read_latents(const std::string& path, const Recipe& recipe, const LatentSpace& own);

}  // namespace mutoscope
