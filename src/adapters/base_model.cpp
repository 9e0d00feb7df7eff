#include "adapters/base_model.h"

#include <algorithm>
#include <filesystem>

#include "formats/paths.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

BaseModel of_one_network(Checkpoint checkpoint, std::optional<Folder> folder) {
  BaseModel model{.name = checkpoint.name, .folder = std::move(folder)};
  model.add(NetworkKind::transformer, {"", std::move(checkpoint)});
  return model;
}

}  // namespace

BaseModel BaseModel::open(const std::string& path) {
  if (is_folder(path)) return open(Folder(path));
  const File file = File::open(path);
  if (!path.ends_with(".json")) return of_one_network(open_checkpoint(file), std::nullopt);
  const Folder folder(std::filesystem::absolute(path).parent_path());
  BaseModel model = of_one_network(open_shards(folder, file), folder);
  model.is_only_an_index = true;
  return model;
}

BaseModel BaseModel::open(const Folder& folder) {
  if (!folder.has(index_name_in(folder))) return of_one_network(open_checkpoint(folder), folder);
  BaseModel model{.name = folder.path(), .folder = folder};
  std::vector<std::string> names{"transformer", "transformer_2", "unet", "transformer_ref"};
  std::erase_if(names, [&folder](const std::string& name) { return !folder.has(name); });
  if (names.empty()) throw InputError(folder.path() + ": has no transformer folder. Download it");
  const bool has_experts = names.size() > 1 && names[1] == "transformer_2";
  const auto first = has_experts ? NetworkKind::high_noise : NetworkKind::transformer;
  // Of a transformer and a transformer_ref, a download may have taken only one.
  model.add_if_readable(first, folder / names[0], names[0]);
  model.add_if_readable(NetworkKind::transformer_ref, folder / "transformer_ref", "transformer_ref");
  if (model.networks.empty()) model.add(first, {names[0], open_checkpoint(folder / names[0])});
  if (has_experts) model.add(NetworkKind::low_noise, {names[1], open_checkpoint(folder / names[1])});
  model.add_if_readable(NetworkKind::connectors, folder / "connectors", "connectors");
  model.add_if_readable(NetworkKind::text_encoder, folder / "text_encoder", "text_encoder");
  return model;
}

void BaseModel::add(NetworkKind kind, Source source) {
  networks.push_back({kind, sources.size(), source.checkpoint, {}});
  sources.push_back(std::move(source));
}

void BaseModel::add_if_readable(NetworkKind kind, const Folder& own, const std::string& subfolder) try {
  add(kind, {subfolder, open_checkpoint(own)});
} catch (const InputError&) {
  return;  // a LoRA's layers for it will be unmatched
}

const BaseModel::Network* BaseModel::find(NetworkKind kind) const {
  const auto found = std::ranges::find(networks, kind, &Network::kind);
  return found == networks.end() ? nullptr : &*found;
}

ModelMatcher BaseModel::matcher(const KnownNames& known) const {
  ModelMatcher matcher(name, known);
  for (const Network& network : networks) matcher.add(network.kind, network.checkpoint);
  return matcher;
}

std::vector<std::string> BaseModel::files() const {
  std::vector<std::string> paths;
  for (const Source& source : sources) {
    for (const auto& [path, metadata] : source.checkpoint.files) paths.push_back(path);
    if (!folder) continue;
    const Folder own = source.subfolder.empty() ? *folder : *folder / source.subfolder;
    for (const std::string& file : own.list()) {
      if (file.ends_with(".json")) paths.push_back((own / file).path());
    }
  }
  return paths;
}

}  // namespace mutoscope
