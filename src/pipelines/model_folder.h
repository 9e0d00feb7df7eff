#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/checkpoint.h"
#include "formats/folder.h"
#include "formats/json.h"
#include "mutoscope/pipeline.h"

namespace mutoscope {

// Where networks are read from, by name.
class NetworkSource {
 public:
  virtual ~NetworkSource() = default;

  virtual Json config(std::string_view name) const = 0;
  virtual Checkpoint checkpoint(std::string_view name) const = 0;
};

// Where a model's parts are: in the subfolders of a diffusers folder, unless they are given one by one or the model is
// MAGI-1. Each is read when it is asked for, so that a job needs only its own parts.
class ModelFolder final : public NetworkSource {
 public:
  struct Part {
    Folder folder;
    // Each takes the place of the folder's own.
    std::optional<Json> config;
    std::optional<Checkpoint> checkpoint;
  };
  using Parts = std::map<std::string, Part, std::less<>>;

  explicit ModelFolder(const Options& options);

  const Folder& folder() const { return folder_; }
  bool is_magi() const { return !index_; }
  const Json& index() const { return index_; }
  // The transformer's, if it is apart from the rest.
  const std::string& config_file() const { return config_file_; }
  // Whether the transformer is of other sizes than the index describes.
  bool has_foreign_config() const { return foreign_config_; }

  Folder part(std::string_view name) const { return part_named(name).folder; }
  bool has(std::string_view name) const;
  Json config(std::string_view name) const override;
  Checkpoint checkpoint(std::string_view name) const override;
  Json scheduler() const { return Json::parse(part("scheduler").open("scheduler_config.json")); }
  // The paths of its parts' files.
  std::vector<std::string> files() const;

  // Throws an InputError unless two parts agree. `how` says in what they don't.
  void require_fit(bool holds, std::string_view parts, const std::string& how) const;

 private:
  Part part_named(std::string_view name) const;
  void replace(const std::string& name, const std::string& path);
  void replace_transformer(const Options& options);

  Folder folder_;
  Json index_;
  Parts parts_;
  std::string config_file_;
  bool foreign_config_ = false;
  bool mixed_ = false;
};

}  // namespace mutoscope
