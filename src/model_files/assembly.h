#pragma once

#include <optional>
#include <string>
#include "model_files/model_folder.h"
#include "model_files/part_overrides.h"

namespace mutoscope {

// An UpstreamModel is a model in a folder that has the upstream layout.
struct UpstreamModel {
  Options options;  // The options name the files that are still to be read as parts.
  Folder folder;
  // These parts need no more reading. A model that has its transformer here has no index.
  ModelParts::Parts parts;
  std::string config_file;
};

// The result is nullopt unless the options name a folder in the upstream layout.
std::optional<std::pair<const Family*, UpstreamModel>> find_upstream_model(const Options& options, Families families);

// An Assembly puts a model together from -m and from the files that replace its parts.
class Assembly {
 public:
  // `model` is a view of `own`, so it changes as the assembly proceeds.
  static void assemble(const Options& options, const ModelFolder& model, ModelParts& own);

  void install(const std::string& name, const parts::Component& component);
  // The result is nullopt if the model's own part can't be read.
  std::optional<parts::Contents> own_contents(std::string_view name) const;
  // The result names the part that holds the only transformer, or the low-noise expert.
  std::string main_transformer() const;

  const ModelFolder& model;
  ModelParts& own;
  parts::PartOverrides given;
  bool is_resized = false;  // The given transformer differs in size from the one that it replaces.

 private:
  Assembly(const ModelFolder& model, ModelParts& own, parts::PartOverrides given)
      : model(model), own(own), given(std::move(given)) {}

  std::optional<parts::ConfigSource> own_config(std::string_view name) const;
  bool displaces(const Folder& demo) const;
  void choose_base(const Options& options);
  void check_family(const Options& typed) const;
  void add_own_parts();
  void install_transformers();
  void order_qkv(const Options& options);
  void choose_tokenizer(const Options& options);
  void choose_scheduler();
};

// Messages about the result call it by `source`.
Json json_of(const parts::Config& config, const std::string& source);

}  // namespace mutoscope
