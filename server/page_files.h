#pragma once

#include <span>

#include "formats/folder.h"

namespace mutoscope {

// The result has the files of server/page. cmake/embed.cmake writes the definition.
std::span<const EmbeddedFile> page_files();

}  // namespace mutoscope
