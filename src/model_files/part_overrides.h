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
  static PartOverrides read(const Options& options);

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

// Whether a folder is laid out as Wan's makers publish them.
bool is_makers_folder(const std::string& path);
// Names that folder's files for the parts that are not given.
Options with_makers_files(Options options);

// "VAE. Give it with --vae", of a part that a model lacks.
std::string needed(std::string_view part, std::string_view family);

}  // namespace mutoscope::parts
