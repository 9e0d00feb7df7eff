#pragma once

#include <filesystem>

namespace mutoscope {

// Both follow links, and say false of a path that can't be looked at.

inline bool is_folder(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::is_directory(path, error);
}

inline bool is_file(const std::filesystem::path& path) {
  std::error_code error;
  return std::filesystem::is_regular_file(path, error);
}

}  // namespace mutoscope
