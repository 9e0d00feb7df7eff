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
#include "mutoscope/pipeline.h"

namespace mutoscope {

class Tokenizer;

namespace parts {
struct Component;
struct PartOverrides;
struct ConfigSource;
}  // namespace parts

// Where networks are read from, by name.
class NetworkSource {
 public:
  virtual ~NetworkSource() = default;

  virtual Json config(std::string_view name) const = 0;
  virtual Checkpoint checkpoint(std::string_view name) const = 0;
};

// A model's parts, under diffusers' names and with diffusers' configs, whatever files they come from. Those in the
// subfolders of a diffusers folder are read when they are asked for, so that a job needs only its own parts. What has
// been read once is held, so the model's files may then be moved or deleted.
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

  // For a model in loose files, it only has the name of the first.
  const Folder& folder() const { return folder_; }
  bool is_magi() const { return !index_; }
  bool is_ltx() const;
  // "Wan", "LTX" or "MAGI-1". Latents and records store it.
  std::string family() const { return is_ltx() ? "LTX" : family_; }
  const Json& index() const { return index_; }
  // The transformer's, if it is apart from the rest.
  const std::string& config_file() const { return config_file_; }
  // Whether the transformer is of other sizes than the index describes.
  bool has_foreign_config() const { return foreign_config_; }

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
  bool states_scheduler() const { return !is_loose_ || has_given_scheduler_; }
  // Says so if LTX's dev or distilled scheduler was chosen by a guess, and is empty otherwise.
  const std::string& scheduler_guess() const { return scheduler_guess_; }
  bool has_tokenizer() const;
  // It is slow to read, and is then kept.
  const Tokenizer& tokenizer() const;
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
  Part part_named(std::string_view name) const;
  Part needed_part(std::string_view name) const;
  std::optional<parts::ConfigSource> own_config(std::string_view name) const;

  void replace_magi_parts(const Options& options);
  void assemble(const Options& options);
  void choose_base(const Options& options, const parts::PartOverrides& given);
  void install(const std::string& name, const parts::Component& component, const parts::PartOverrides& given);
  void install_transformers(const parts::PartOverrides& given);
  void choose_ltx_scheduler(const Checkpoint& transformer);
  void install_connectors(const parts::PartOverrides& given);
  void check_families(const parts::PartOverrides& given) const;
  void check_vae(const parts::Component& vae) const;
  void choose_tokenizer(const Options& options, const parts::PartOverrides& given);

  Folder folder_;
  Json index_;
  Parts parts_;
  std::string family_;
  std::optional<Json> scheduler_;
  std::string scheduler_guess_;
  std::optional<std::variant<File, Checkpoint>> tokenizer_;  // in place of that part's folder
  std::string config_file_;
  bool is_loose_ = false;  // with no diffusers folder behind it
  bool has_given_scheduler_ = false;
  bool foreign_config_ = false;
  bool mixed_ = false;
  mutable std::recursive_mutex mutex_;  // for what is held, since a server's pipelines share one model
  mutable std::shared_ptr<const Tokenizer> held_tokenizer_;
  // Both go by path.
  mutable std::map<std::string, File> held_files_;
  mutable std::map<std::string, Checkpoint> held_checkpoints_;
};

}  // namespace mutoscope
