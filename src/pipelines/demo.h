#pragma once

#include <span>

#include "formats/folder.h"

namespace mutoscope {

// The files of models/demo. cmake/embed.cmake writes the definition.
std::span<const EmbeddedFile> demo_files();

}  // namespace mutoscope
