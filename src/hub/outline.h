#pragma once

#include "hub/repository.h"

// An outline is a file's header, followed by a hole of the size of the rest. It takes no room, and serves to plan with.
namespace mutoscope::hub {

// A torch pickle has its headers all through it, and so can't.
bool can_outline(const std::string& path);
void write_outline(Repository& repository, const std::string& path, const std::filesystem::path& destination);

}  // namespace mutoscope::hub
