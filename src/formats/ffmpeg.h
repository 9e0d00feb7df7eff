#pragma once

#include <functional>
#include <string>
#include <vector>

namespace mutoscope {

// The absolute paths of the ffmpeg programs that may be used, in order. There is at least one: that of
// MUTOSCOPE_FFMPEG alone, or else those on PATH and one beside this library, where a build folder links to CMake's.
std::vector<std::string> find_ffmpegs();

// Builds differ in their codecs, so this calls `use` with each ffmpeg until it throws no RunError, and returns that
// one. If none works, it throws the first one's error.
std::string first_working_ffmpeg(const std::function<void(const std::string& ffmpeg)>& use);

// The absolute path of the ffprobe that came with an ffmpeg, or else of the one on PATH. Empty if there is none.
std::string find_ffprobe();

// The program, and then the arguments, which are split at spaces and so must hold no name that a user chose.
std::vector<std::string> command_of(const std::string& program, const std::string& arguments);

}  // namespace mutoscope
