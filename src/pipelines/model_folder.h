#pragma once

#include <string>
#include <vector>

#include "formats/folder.h"
#include "formats/json.h"

namespace mutoscope {

// A diffusers folder. Each part is read when it is asked for, so that a job needs only its own parts.
class ModelFolder {
 public:
  // A path, or "demo".
  explicit ModelFolder(const std::string& model);

  const Folder& folder() const { return folder_; }
  const Json& index() const { return index_; }
  bool has(std::string_view part) const { return (folder_ / part).has("config.json"); }
  Json config(std::string_view part) const { return Json::parse((folder_ / part).open("config.json")); }
  Json scheduler() const { return Json::parse((folder_ / "scheduler").open("scheduler_config.json")); }
  // The paths of its parts' files.
  std::vector<std::string> files() const;

  // Throws an InputError unless two parts agree. `how` says in what they don't.
  void require_fit(bool holds, std::string_view parts, const std::string& how) const;

 private:
  Folder folder_;
  Json index_;
};

}  // namespace mutoscope
