#pragma once

#include <string>

namespace mutoscope {

// The absolute path of the program: MUTOSCOPE_FFMPEG, or that on PATH, or the one that the build found.
std::string find_ffmpeg();

}  // namespace mutoscope
