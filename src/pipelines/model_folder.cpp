#include "pipelines/model_folder.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"
#include "mutoscope/error.h"
#include "pipelines/demo.h"

namespace mutoscope {
namespace {

constexpr std::string_view kIndex = "model_index.json";

Folder find_folder(const std::string& model) {
  if (model == "demo") return {model, demo_files()};
  Folder folder(model);
  if (folder.has(kIndex)) return folder;

  std::error_code error;
  if (std::filesystem::is_directory(model, error)) {
    throw InputError(
        concat(model, ": has no ", kIndex, ". -m needs the top of a diffusers folder, which holds that file"));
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

}  // namespace

ModelFolder::ModelFolder(const std::string& model)
    : folder_(find_folder(model)), index_(Json::parse(folder_.open(kIndex))) {}

std::vector<std::string> ModelFolder::files() const {
  std::vector<std::string> paths;
  for (const char* part :
       {"transformer", "transformer_2", "text_encoder", "connectors", "vae", "audio_vae", "vocoder"}) {
    for (const std::string& name : (folder_ / part).list()) paths.push_back((folder_ / part / name).path());
  }
  return paths;
}

void ModelFolder::require_fit(bool holds, std::string_view parts, const std::string& how) const {
  if (holds) return;
  throw InputError(concat(folder_.path(), ": its ", parts, " belong to different models: ", how,
                          ". Download the model again, whole"));
}

}  // namespace mutoscope
