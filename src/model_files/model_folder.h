#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "formats/checkpoint.h"
#include "formats/folder.h"
#include "formats/json.h"
#include "model_files/family.h"
#include "mutoscope/pipeline.h"

namespace mutoscope {

class Tokenizer;

// Where networks are read from, by name.
class NetworkSource {
 public:
  virtual ~NetworkSource() = default;

  virtual Json config(std::string_view name) const = 0;
  virtual Checkpoint checkpoint(std::string_view name) const = 0;
};

// What a model is made of. An Assembly fills it in.
struct ModelParts {
  struct Part {
    Folder folder;
    // Each takes the place of the folder's own.
    std::optional<Json> config;
    std::optional<Checkpoint> checkpoint;
  };
  using Parts = std::map<std::string, Part, std::less<>>;

  Folder folder;
  Json index = Json::parse("null", "");  // It stays null for a model that has no form in diffusers.
  const Family* family = nullptr;
  Parts parts;  // Any other part is the subfolder of its name.
  std::optional<Json> scheduler;
  std::string scheduler_guess;
  std::optional<std::variant<File, Checkpoint>> tokenizer;  // It takes the place of that part's folder.
  std::string config_file;
  bool is_loose = false;  // No diffusers folder stands behind it.
  bool is_mixed = false;  // The user has named some of its parts.
  bool has_given_scheduler = false;
  bool has_foreign_config = false;
};

// A model's parts, under diffusers' names and with diffusers' configs, whatever files they come from. Those in the
// subfolders of a diffusers folder are read when they are asked for, so that a job needs only its own parts. What has
// been read once is held, so the model's files may then be moved or deleted.
class ModelFolder final : public NetworkSource {
 public:
  ModelFolder(const Options& options, Families families);

  // For a model in loose files, it only has the name of the first.
  const Folder& folder() const { return own_.folder; }
  const Family& family() const { return *own_.family; }
  Families families() const { return families_; }
  const Json& index() const { return own_.index; }
  // The transformer's, if it is apart from the rest.
  const std::string& config_file() const { return own_.config_file; }
  // Whether the transformer is of other sizes than the index describes.
  bool has_foreign_config() const { return own_.has_foreign_config; }

  Folder part(std::string_view name) const { return part_named(name).folder; }
  bool has(std::string_view name) const;
  // Whether its weights come from elsewhere than its subfolder of a diffusers model.
  bool is_replaced(std::string_view name) const { return part_named(name).checkpoint.has_value(); }
  Json config(std::string_view name) const override;
  Checkpoint checkpoint(std::string_view name) const override;
  // A job may have come without the weights that it doesn't run. One that runs them is told what is wrong then.
  std::optional<Checkpoint> checkpoint_if_readable(std::string_view name) const;
  // These two are for a small file, such as a config.
  bool has_file(const Folder& folder, std::string_view name) const;
  const File& held_file(const Folder& folder, std::string_view name) const;
  Json scheduler() const;
  // Whether a diffusers folder or --config gives the scheduler.
  bool states_scheduler() const { return !own_.is_loose || own_.has_given_scheduler; }
  // Says so if the scheduler was chosen by a guess, and is empty otherwise.
  const std::string& scheduler_guess() const { return own_.scheduler_guess; }
  bool has_tokenizer() const;
  // It is slow to read, and is then kept.
  const Tokenizer& tokenizer() const;
  // What the tokenizer holds on the host. It is 0 until that has been read.
  int64_t tokenizer_bytes() const;
  // Throws a logic_error for a network that its family should have listed among its further parts.
  void require_listed(std::string_view network) const;
  // The paths of its parts' files.
  std::vector<std::string> files() const;
  // Of each network whose weights are there.
  std::map<std::string, std::string> fingerprints() const;
  // Throws FileChanged if any weights that it has opened are no longer what they were.
  void check_unchanged() const;

  // Throws an InputError unless two parts agree. `how` says in what they don't.
  void require_fit(bool holds, std::string_view parts, const std::string& how) const;

 private:
  Tokenizer read_tokenizer() const;
  ModelParts::Part part_named(std::string_view name) const;
  ModelParts::Part needed_part(std::string_view name) const;
  std::string how_to_give(std::string_view part) const;

  Families families_;
  ModelParts own_;

  mutable std::recursive_mutex mutex_;  // for what is held, since a server's pipelines share one model
  mutable std::shared_ptr<const Tokenizer> held_tokenizer_;
  // Both go by path.
  mutable std::map<std::string, File> held_files_;
  mutable std::map<std::string, Checkpoint> held_checkpoints_;
};

}  // namespace mutoscope
