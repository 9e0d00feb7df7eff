#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/file.h"

namespace mutoscope {

struct EmbeddedFile {
  std::string_view path;  // within its folder
  std::string_view contents;
};

// A folder of input files, on disk or built into the program, so that both kinds of model load by the same code.
class Folder {
 public:
  explicit Folder(std::string path) : path_(std::move(path)) {}
  // `files` must outlive the folder and its subfolders.
  Folder(std::string name, std::span<const EmbeddedFile> files);

  const std::string& path() const { return path_; }
  Folder operator/(std::string_view name) const;
  // The names of the files and folders directly inside, sorted. None if the folder does not exist.
  std::vector<std::string> list() const;
  bool has(std::string_view name) const;
  bool has_folder(std::string_view name) const;
  File open(std::string_view name) const;

 private:
  std::string path_;
  std::span<const EmbeddedFile> embedded_;
  std::string embedded_prefix_;
};

// A diffusers folder has one of these, and diffusers saves a modular pipeline with only the second.
constexpr std::array<const char*, 2> kIndexNames{"model_index.json", "modular_model_index.json"};
// The result is the first name if the folder has neither.
inline const char* index_name_in(const Folder& folder) {
  return kIndexNames[!folder.has(kIndexNames[0]) && folder.has(kIndexNames[1]) ? 1 : 0];
}

}  // namespace mutoscope
