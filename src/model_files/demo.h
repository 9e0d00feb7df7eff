#pragma once

#include <optional>
#include <span>

#include "formats/folder.h"
#include "platform/module.h"

namespace mutoscope {

// The demos' weights are larger than all of the code, so they lie in a module. It exports this function as
// "mutoscope_demo_files".
using DemoFiles = void(bool causal, std::span<const EmbeddedFile>& files);

inline bool is_built_in(std::string_view name) { return name == "demo" || name == "demo-causal"; }

inline std::optional<Folder> built_in_model(const std::string& name) {
  if (!is_built_in(name)) return std::nullopt;
  std::span<const EmbeddedFile> files;
  load_function<DemoFiles>("demos", "mutoscope_demo_files")(name == "demo-causal", files);
  return Folder(name, files);
}

}  // namespace mutoscope
