#include "pipelines/model_folder.h"

#include <algorithm>
#include <filesystem>

#include "adapters/names.h"
#include "core/text.h"
#include "models/wan/config.h"
#include "mutoscope/error.h"
#include "pipelines/demo.h"
#include "pipelines/magi/parts.h"

namespace mutoscope {
namespace {

constexpr std::string_view kIndex = "model_index.json";

Folder find_folder(const std::string& model) {
  if (const std::optional<Folder> demo = built_in_model(model)) return *demo;
  Folder folder(model);
  if (folder.has(kIndex)) return folder;

  std::error_code error;
  if (std::filesystem::is_directory(model, error)) {
    throw InputError(concat(model, ": has no ", kIndex,
                            ". -m needs the top of a diffusers folder, which holds that file, ",
                            "or one of MAGI-1's, such as ckpt/magi/4.5B_distill"));
  }
  if (std::filesystem::exists(model, error)) {
    const File file = File::open(model);
    file.refuse_failed_download();
    file.refuse(concat("is a single file. -m needs a diffusers folder, which holds ", kIndex));
  }
  const bool like_hub_id = std::ranges::count(model, '/') == 1 && !model.starts_with('/') && !model.starts_with('.');
  throw InputError(concat(model.empty() ? "-m ''" : model, ": no such folder. ",
                          like_hub_id ? concat("If it is on Hugging Face, get it with `hf download ", model,
                                               " --local-dir FOLDER` and pass that folder")
                                      : "-m needs a diffusers folder, or demo"));
}

Checkpoint with_diffusers_names(Checkpoint checkpoint) {
  const ModelNames names(checkpoint);
  std::map<std::string, StoredTensor> renamed;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (!renamed.emplace(names.spell(name, Spelling::diffusers), tensor).second)
      throw InputError(
          concat(checkpoint.name, ": holds ", quote(name), " under two names. Use a file with one model in it"));
  }
  checkpoint.tensors = std::move(renamed);
  return checkpoint;
}

}  // namespace

ModelFolder::ModelFolder(const Options& options)
    : folder_(options.model), index_(Json::parse("null", "")), config_file_(options.config) {
  if (std::optional<magi::Found> found = magi::find_parts(options)) {
    std::tie(folder_, parts_, config_file_) = std::tie(found->folder, found->parts, found->config_file);
  } else {
    folder_ = find_folder(options.model);
    index_ = Json::parse(folder_.open(kIndex));
    if (!index_.is_object()) index_.refuse("must hold an object. Download it again");
    replace_transformer(options);
  }
  replace("vae", options.vae);
  std::error_code error;
  if (!is_magi() || !std::filesystem::is_directory(options.t5xxl, error)) replace("text_encoder", options.t5xxl);
  if (options.tokenizer.empty()) return;
  if (!std::filesystem::is_directory(options.tokenizer, error))
    throw InputError(options.tokenizer +
                     ": is no folder. --tokenizer needs the one with tokenizer.json or spiece.model");
  parts_.insert_or_assign("tokenizer", Part{Folder(options.tokenizer)});
  mixed_ = true;
}

bool ModelFolder::has(std::string_view name) const {
  const Part found = part_named(name);
  return found.config || found.folder.has("config.json");
}

Json ModelFolder::config(std::string_view name) const {
  const Part found = part_named(name);
  return found.config ? *found.config : Json::parse(found.folder.open("config.json"));
}

Checkpoint ModelFolder::checkpoint(std::string_view name) const {
  const Part found = part_named(name);
  return found.checkpoint ? *found.checkpoint : open_checkpoint(found.folder);
}

std::vector<std::string> ModelFolder::files() const {
  std::vector<std::string> paths{config_file_};
  for (const char* name :
       {"transformer", "transformer_2", "text_encoder", "connectors", "vae", "audio_vae", "vocoder"}) {
    const Part found = part_named(name);
    if (found.checkpoint) {
      for (const auto& [path, metadata] : found.checkpoint->files) paths.push_back(path);
    }
    // MAGI-1's weights may lie in a folder that also takes outputs.
    if (found.checkpoint && is_magi()) continue;
    for (const std::string& file : found.folder.list()) paths.push_back((found.folder / file).path());
  }
  return paths;
}

void ModelFolder::require_fit(bool holds, std::string_view parts, const std::string& how) const {
  if (holds) return;
  throw InputError(concat(
      folder_.path(), ": its ", parts, " belong to different models: ", how,
      mixed_ ? ". Give -m the model that the parts which you named belong to" : ". Download the model again, whole"));
}

ModelFolder::Part ModelFolder::part_named(std::string_view name) const {
  const auto found = parts_.find(name);
  return found == parts_.end() ? Part{folder_ / name} : found->second;
}

void ModelFolder::replace(const std::string& name, const std::string& path) {
  if (path.empty()) return;
  Part replaced = part_named(name);
  std::error_code error;
  const bool is_folder = std::filesystem::is_directory(path, error);
  if (is_folder && Folder(path).has("config.json")) replaced = {Folder(path)};
  replaced.checkpoint = is_folder ? open_checkpoint(Folder(path)) : open_checkpoint(File::open(path));
  parts_.insert_or_assign(name, replaced);
  mixed_ = true;
}

// Of two experts, it is the low-noise one.
void ModelFolder::replace_transformer(const Options& options) {
  if (options.diffusion_model.empty() && options.config.empty()) return;
  const std::string name = has("transformer_2") ? "transformer_2" : "transformer";
  replace(name, options.diffusion_model);
  Part replaced = part_named(name);
  foreign_config_ = !options.config.empty() || replaced.folder.path() != (folder_ / name).path();
  replaced.checkpoint = with_diffusers_names(checkpoint(name));
  const File file = options.config.empty() ? replaced.folder.open("config.json") : File::open(options.config);
  const Json given = Json::parse(file);
  replaced.config = given["dim"] ? wan::diffusers_config(given, *replaced.checkpoint, file.name()) : given;
  parts_.insert_or_assign(name, replaced);
}

}  // namespace mutoscope
