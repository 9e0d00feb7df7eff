#pragma once

#include "formats/folder.h"

namespace mutoscope {

// These functions return the files of models/demo and models/demo-causal. cmake/embed.cmake writes the definitions.
std::span<const EmbeddedFile> demo_files();
std::span<const EmbeddedFile> causal_demo_files();

}  // namespace mutoscope
