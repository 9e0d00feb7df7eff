#pragma once

#include "formats/folder.h"

namespace mutoscope {

// The result has the files of presets/. cmake/embed.cmake writes the definition.
std::span<const EmbeddedFile> preset_files();

}  // namespace mutoscope
