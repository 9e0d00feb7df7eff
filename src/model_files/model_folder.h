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

// A NetworkSource looks up a network's config and weights by name.
class NetworkSource {
 public:
  virtual ~NetworkSource() = default;

  virtual Json config(std::string_view name) const = 0;
  virtual Checkpoint checkpoint(std::string_view name) const = 0;
};

// ModelParts records where each part of a model comes from. An Assembly fills it in.
struct ModelParts {
  struct Part {
    Folder folder;
    // When set, `config` and `checkpoint` override those in `folder`.
    std::optional<Json> config;
    std::optional<Checkpoint> checkpoint;
  };
  using Parts = std::map<std::string, Part, std::less<>>;

  Folder folder;
  // `index` stays null for a model that has no diffusers form.
  Json index = Json::parse("null", "");
  const Family* family = nullptr;
  Parts parts;  // A part that is not listed here is read from the subfolder with its name.
  std::optional<Json> scheduler;
  std::string scheduler_guess;
  std::string qkv_remark;
  // When set, `tokenizer` overrides the tokenizer's folder.
  std::optional<std::variant<File, Checkpoint>> tokenizer;
  std::string config_file;
  bool is_loose = false;  // The model is not based on a diffusers folder.
  bool is_mixed = false;  // The user has named some of the model's parts.
  bool has_given_scheduler = false;
  bool has_foreign_config = false;
};

// A ModelFolder presents a model's parts under diffusers' names and with diffusers' configs, whatever files they come
// from. Parts in the subfolders of a diffusers folder are read on demand, so that a job needs only its own parts.
// Whatever has been read once is held, so the model's files may then be moved or deleted.
class ModelFolder final : public NetworkSource {
 public:
  ModelFolder(const Options& options, Families families);

  // For a model in loose files, this folder only carries the name of the first file.
  const Folder& folder() const { return own_.folder; }
  const Family& family() const { return *own_.family; }
  Families families() const { return families_; }
  const Json& index() const { return own_.index; }
  // The result is the path of the transformer's config, if that file is stored apart from the rest.
  const std::string& config_file() const { return own_.config_file; }
  // A config is foreign if the transformer's sizes differ from those that the index describes, or if --config gives it.
  bool has_foreign_config() const { return own_.has_foreign_config; }

  Folder part(std::string_view name) const { return part_named(name).folder; }
  bool has(std::string_view name) const;
  // A part is replaced if its weights come from somewhere other than its subfolder of a diffusers model.
  bool is_replaced(std::string_view name) const { return part_named(name).checkpoint.has_value(); }
  Json config(std::string_view name) const override;
  Checkpoint checkpoint(std::string_view name) const override;
  // The weights that a job doesn't run may be absent. A job that does run them gets the error at that point.
  std::optional<Checkpoint> checkpoint_if_readable(std::string_view name) const;
  // `has_file` and `held_file` are for small files, such as configs.
  bool has_file(const Folder& folder, std::string_view name) const;
  const File& held_file(const Folder& folder, std::string_view name) const;
  Json scheduler() const;
  // The scheduler is stated if a diffusers folder or --config gives it.
  bool states_scheduler() const { return !own_.is_loose || own_.has_given_scheduler; }
  // The result is a note that the scheduler was guessed, or is empty if it was not.
  const std::string& scheduler_guess() const { return own_.scheduler_guess; }
  // The result says which order the transformer's fused QKV is taken to have, and why. It is empty if there is none.
  const std::string& qkv_remark() const { return own_.qkv_remark; }
  bool has_tokenizer() const;
  // The tokenizer is slow to read, so it is kept after the first call.
  const Tokenizer& tokenizer() const;
  // The result is the tokenizer's host memory, or 0 until the tokenizer has been read.
  int64_t tokenizer_bytes() const;
  // A network that the family should have listed in `further_parts`, and did not, causes a logic_error.
  void require_listed(std::string_view network) const;
  // The result holds the paths of all the parts' files.
  std::vector<std::string> files() const;
  // The result has a fingerprint for each network whose weights are readable.
  std::map<std::string, std::string> fingerprints() const;
  // The check throws FileChanged if any of the model's open weight files has changed.
  void check_unchanged() const;

  // The check throws an InputError unless `holds` says that two parts agree. `how` says how they differ.
  void require_fit(bool holds, std::string_view parts, const std::string& how) const;

 private:
  Tokenizer read_tokenizer() const;
  ModelParts::Part part_named(std::string_view name) const;
  ModelParts::Part needed_part(std::string_view name) const;
  std::string how_to_give(std::string_view part) const;

  Families families_;
  ModelParts own_;

  // `mutex_` guards the held members below, since a server's pipelines share one model.
  mutable std::recursive_mutex mutex_;
  mutable std::shared_ptr<const Tokenizer> held_tokenizer_;
  // Both maps are keyed by path.
  mutable std::map<std::string, File> held_files_;
  mutable std::map<std::string, Checkpoint> held_checkpoints_;
};

}  // namespace mutoscope
