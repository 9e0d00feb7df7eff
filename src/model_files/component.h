#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/json.h"
#include "model_files/family.h"
#include "model_files/network_format.h"

namespace mutoscope::parts {

// A ConfigSource is a config that may belong to a network.
struct ConfigSource {
  enum class Trust : uint8_t {
    if_it_fits,  // The config is used only if its sizes match the weights.
    always,      // The config is always used, but the shapes override it.
    must_fit,    // The config is refused unless its sizes match the weights.
  };

  static ConfigSource read(const File& file, Trust trust);
  // Some configs have a section for each part. The result is nullopt if `part` has none.
  std::optional<ConfigSource> section(std::string_view part) const;

  std::string source;
  Config config;
  Trust trust;
};

// A Component is one network of a file, under diffusers' tensor names.
struct Component {
  std::string title() const { return format->title(weights); }
  bool fits(const ConfigSource& statement) const;
  // The result merges these sources, and each overrides those before it:
  // 1. the published values
  // 2. `of_model`, the config from -m
  // 3. the config in the file's metadata
  // 4. `beside`
  // 5. `given`, the config from --config
  // 6. the tensors' shapes
  Json config(const std::optional<ConfigSource>& of_model, const std::optional<ConfigSource>& given) const;

  const NetworkFormat* format;
  Checkpoint weights;
  std::optional<ConfigSource> beside;  // `beside` is the config.json next to the weights.
};

// Contents lists the networks in a weight file, or in a folder with one such file or its shards.
struct Contents {
  static Contents read(const std::string& path, Families families);
  static Contents read(const Folder& folder, Families families);
  static Contents of(Checkpoint whole, Families families);

  // `title` and `flag` describe the first component, or the file if it has none, as in "a LoRA" and "--lora". The flag
  // may be empty.
  std::string title() const;
  std::string flag() const;
  // The result says what a file with no components is.
  Family::OtherNetwork other() const;
  // The error reads "FILE: is TITLE, which goes to FLAG. NEEDS".
  [[noreturn]] void refuse(const Message& needs) const;

  Checkpoint whole;
  std::vector<Component> components;  // A transformer comes first.
  Families families;
};

}  // namespace mutoscope::parts
