#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/json.h"
#include "model_files/family.h"
#include "model_files/network_format.h"

namespace mutoscope::parts {

// A config that may be a network's.
struct ConfigSource {
  enum class Trust : uint8_t {
    if_it_fits,  // it counts only if its sizes are those of the weights
    always,      // but the shapes overrule it
    must_fit,    // or it is refused
  };

  static ConfigSource read(const File& file, Trust trust);
  // Of a config that has one for each part. Nothing if it has none for this one.
  std::optional<ConfigSource> section(std::string_view part) const;

  std::string source;
  Config config;
  Trust trust;
};

// One network of a file, under diffusers' names.
struct Component {
  std::string title() const { return format->title(weights); }
  bool fits(const ConfigSource& statement) const;
  // The published values, under those of -m, of the file itself and of --config in turn, and the shapes over them all.
  Json config(const std::optional<ConfigSource>& of_model, const std::optional<ConfigSource>& given) const;

  const NetworkFormat* format;
  Checkpoint weights;
  std::optional<ConfigSource> beside;  // its config.json
};

// What a file of weights holds, or a folder with one file or its shards.
struct Contents {
  static Contents read(const std::string& path, Families families);
  static Contents read(const Folder& folder, Families families);
  static Contents of(Checkpoint whole, Families families);

  // Of the first component, or of a file that has none: "a LoRA", and "--lora" or nothing.
  std::string title() const;
  std::string flag() const;
  // This says what a file with no components is.
  Family::OtherNetwork other() const;
  // "FILE: is TITLE, which goes to FLAG. NEEDS"
  [[noreturn]] void refuse(const Message& needs) const;

  Checkpoint whole;
  std::vector<Component> components;  // A transformer comes first.
  Families families;
};

}  // namespace mutoscope::parts
