#include "adapters/base_model.h"

#include <filesystem>

#include "formats/paths.h"
#include "mutoscope/error.h"

namespace mutoscope {

BaseModel BaseModel::open(const std::string& path) {
  if (is_folder(path)) return open(Folder(path));
  const File file = File::open(path);
  if (!path.ends_with(".json")) return {.networks = {{"", open_checkpoint(file)}}};
  const Folder folder(std::filesystem::absolute(path).parent_path());
  return {folder, {{"", open_shards(folder, file)}}};
}

BaseModel BaseModel::open(const Folder& folder) {
  if (!folder.has("model_index.json")) return {folder, {{"", open_checkpoint(folder)}}};
  BaseModel model{.folder = folder};
  for (const char* name : {"transformer", "transformer_2", "unet"}) {
    if (folder.has(name)) model.networks.push_back({name, open_checkpoint(folder / name)});
  }
  if (model.networks.empty()) throw InputError(folder.path() + ": has no transformer folder. Download it");
  return model;
}

std::vector<std::string> BaseModel::files() const {
  std::vector<std::string> paths;
  for (const Network& network : networks) {
    for (const auto& [path, metadata] : network.checkpoint.files) paths.push_back(path);
    if (!folder) continue;
    const Folder own = network.subfolder.empty() ? *folder : *folder / network.subfolder;
    for (const std::string& name : own.list()) {
      if (name.ends_with(".json")) paths.push_back((own / name).path());
    }
  }
  return paths;
}

}  // namespace mutoscope
