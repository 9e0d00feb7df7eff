#include "formats/folder.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "core/text.h"
#include "formats/paths.h"
#include "mutoscope/error.h"

namespace mutoscope {

Folder::Folder(std::string name, std::span<const EmbeddedFile> files) : path_(std::move(name)), embedded_(files) {}

Folder Folder::operator/(std::string_view name) const {
  Folder inner = *this;
  inner.path_ = std::filesystem::path(path_) / name;
  inner.embedded_prefix_ = concat(embedded_prefix_, name, "/");
  return inner;
}

std::vector<std::string> Folder::list() const {
  std::set<std::string> names;
  for (const EmbeddedFile& file : embedded_) {
    if (!file.path.starts_with(embedded_prefix_)) continue;
    const std::string_view rest = file.path.substr(embedded_prefix_.size());
    names.emplace(rest.substr(0, rest.find('/')));
  }
  if (embedded_.empty()) {
    std::error_code error;
    for (const auto& entry : std::filesystem::directory_iterator(path_, error)) names.insert(entry.path().filename());
    if (error == std::errc::permission_denied) throw InputError(concat(path_, ": can't be read: ", error.message()));
  }
  return {names.begin(), names.end()};
}

bool Folder::has(std::string_view name) const { return std::ranges::binary_search(list(), name); }

bool Folder::has_folder(std::string_view name) const {
  const Folder inner = *this / name;
  return embedded_.empty() ? is_folder(inner.path_) : !inner.list().empty();
}

File Folder::open(std::string_view name) const {
  const std::string path = (*this / name).path();
  if (embedded_.empty()) return File::open(path);
  const auto file = std::ranges::find(embedded_, concat(embedded_prefix_, name), &EmbeddedFile::path);
  if (file == embedded_.end()) throw InputError(path + ": no such file");
  return File::in_memory(path, file->contents);
}

}  // namespace mutoscope
