#pragma once

#include <string>
#include <vector>

namespace mutoscope {

// The absolute path of the program: MUTOSCOPE_FFMPEG, or that on PATH, or one beside this library, where a build
// folder links to the one that CMake found.
std::string find_ffmpeg();
// That path, and then the arguments, which are split at spaces and so must hold no name that a user chose.
std::vector<std::string> ffmpeg_command(const std::string& arguments);

}  // namespace mutoscope
