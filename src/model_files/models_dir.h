#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "settings/message.h"

namespace mutoscope {

// A ModelsDir finds files in a folder that is laid out as ComfyUI's `models`. Each `kind` is the name of a part, as in
// the table of options, or "model", "upsampler", "rewriter" or "adapter".
class ModelsDir {
 public:
  struct Entry {
    std::string name;  // ComfyUI shows this name, which starts below the folder of the file's kind.
    std::string path;
  };

  // `folder` may also be ComfyUI's own top folder. If it is empty, nothing is found.
  explicit ModelsDir(const std::string& folder = "");

  explicit operator bool() const { return !root_.empty(); }
  const std::string& root() const { return root_; }

  // The result has the files of weights where ComfyUI keeps that kind, and those at the top. Links are followed.
  std::vector<Entry> files(std::string_view kind) const;

  // `name` may lack the file's subfolders and its ending. A name that fits two different files is refused.
  std::optional<std::string> find(std::string_view name, std::string_view kind) const;
  // The result has the name of the file at `path` in a repository, and is whole. A note says why one is passed over.
  std::optional<std::string> find_copy_of(const std::string& path, std::string_view kind, const NoteSink& note) const;

  [[noreturn]] void refuse_missing(const std::string& name, std::string_view kind) const;

 private:
  std::string root_;
};

// The result has the files of weights at any depth of any folder.
std::vector<ModelsDir::Entry> weights_under(const std::string& folder);

// The result is false for a name such as model.safetensors, which the files of many repositories share.
bool has_telling_name(const std::string& path);

}  // namespace mutoscope
