#pragma once

#include <optional>
#include <span>

#include "formats/folder.h"

namespace mutoscope {

// These functions return the files of models/demo and models/demo-causal. cmake/embed.cmake writes the definitions.
std::span<const EmbeddedFile> demo_files();
std::span<const EmbeddedFile> causal_demo_files();

inline std::optional<Folder> built_in_model(const std::string& name) {
  if (name == "demo") return Folder(name, demo_files());
  if (name == "demo-causal") return Folder(name, causal_demo_files());
  return std::nullopt;
}

}  // namespace mutoscope
