#pragma once

#include <map>
#include <optional>
#include <string>

#include "model_files/component.h"
#include "mutoscope/pipeline.h"

namespace mutoscope::parts {

// PartOverrides holds the networks in the files that the options name.
struct PartOverrides {
  // `options.model` is read only if it is a file.
  static PartOverrides read(const Options& options, Families families);

  const Component* find(const std::string& part) const;
  // The result is the section of --config for `part`.
  std::optional<ConfigSource> config_of(std::string_view part) const;

  // The keys are part names, and "high_noise" for that expert.
  std::map<std::string, Component> components;
  // `spares` holds the other networks in the transformer's file, for parts that the model lacks.
  std::map<std::string, Component> spares;
  std::optional<ConfigSource> config;
  // `tokenizer` is the text encoder's file, if that file contains a tokenizer.
  std::optional<Checkpoint> tokenizer;
};

// A part's flag that names a whole diffusers model is changed to name that part's subfolder. --audio-vae is left as it
// is, since it takes two subfolders.
Options with_subfolders(Options options);

// The result is the subfolder in which a diffusers model keeps `part`. With two experts, the high-noise one is in
// "transformer".
std::string subfolder_for(std::string_view part, bool has_two_experts);

// The result says what the families take for this option, as in "umT5 for A, or T5 for B".
std::string what_goes_to(std::string_view option, Families families);

}  // namespace mutoscope::parts
