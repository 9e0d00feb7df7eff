#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/json.h"
#include "pipelines/parts/kind.h"

namespace mutoscope::parts {

// A config that may be a network's.
struct Statement {
  enum class Trust : uint8_t {
    if_it_fits,  // it counts only if its sizes are those of the weights
    always,      // but the shapes overrule it
    must_fit,    // or it is refused
  };

  static Statement read(const File& file, Trust trust);
  // Of a config that has one for each part. Nothing if it has none for this one.
  std::optional<Statement> section(std::string_view part) const;

  std::string source;
  Config config;
  Trust trust;
};

// One network of a file, under diffusers' names.
struct Component {
  std::string title() const { return kind->title(weights); }
  bool fits(const Statement& statement) const;
  // The published values, under those of -m, of the file itself and of --config in turn, and the shapes over them all.
  Json config(const std::optional<Statement>& of_model, const std::optional<Statement>& given) const;

  const Kind* kind;
  Checkpoint weights;
  std::optional<Statement> beside;  // its config.json
};

// What a file of weights holds, or a folder with one file or its shards.
struct Contents {
  static Contents read(const std::string& path);
  static Contents read(const Folder& folder);
  static Contents of(Checkpoint whole);

  // Of the first component, or of a file that has none: "an adapter", and "--lora" or nothing.
  std::string title() const;
  std::string flag() const;
  // "FILE: is TITLE, which goes to FLAG. NEEDS"
  [[noreturn]] void refuse(std::string_view needs) const;

  Checkpoint whole;
  std::vector<Component> components;  // a transformer comes first
};

}  // namespace mutoscope::parts
