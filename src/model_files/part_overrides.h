#pragma once

#include <map>
#include <optional>
#include <string>

#include "model_files/component.h"
#include "mutoscope/pipeline.h"

namespace mutoscope::parts {

// The networks in the files that the options name.
struct PartOverrides {
  // `options.model` is read only if it is a file.
  static PartOverrides read(const Options& options, Families families);

  const Component* find(const std::string& part) const;
  // Of --config.
  std::optional<ConfigSource> config_of(std::string_view part) const;

  // By their parts, and "high_noise" for that expert.
  std::map<std::string, Component> components;
  // What else those files hold, for parts that the model lacks.
  std::map<std::string, Component> spares;
  std::optional<ConfigSource> config;
  // The text encoder's file, if it has a tokenizer.
  std::optional<Checkpoint> tokenizer;
};

// Where a part's flag names a whole diffusers model, names that part's subfolder. --audio-vae stays, as it takes two.
Options with_subfolders(Options options);

// Where a diffusers model keeps a part. Of two experts it calls the high-noise one "transformer".
std::string subfolder_for(std::string_view part, bool has_two_experts);

// Says what the families take for this option, as in "umT5 for A, or T5 for B".
std::string what_goes_to(std::string_view option, Families families);

}  // namespace mutoscope::parts
