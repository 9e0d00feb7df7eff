#include "formats/checkpoint.h"

#include <algorithm>

#include "core/text.h"
#include "formats/json.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

// Of several variants, such as model.safetensors and model.fp16.safetensors, the plain one has the shortest name.
std::string shortest(const std::vector<std::string>& names, bool (*wanted)(std::string_view)) {
  std::string best;
  for (const std::string& name : names) {
    const bool standard = name.starts_with("diffusion_pytorch_model") || name.starts_with("model");
    if (standard && wanted(name) && (best.empty() || name.size() < best.size())) best = name;
  }
  return best;
}

bool is_index(std::string_view name) {
  return name.find(".safetensors.index.") != std::string::npos && name.ends_with(".json");
}
bool is_shard(std::string_view name) {
  return name.ends_with(".safetensors") && name.find("-of-") != std::string::npos;
}
bool is_whole(std::string_view name) { return name.ends_with(".safetensors") && !is_shard(name); }

}  // namespace

Checkpoint open_checkpoint(const File& file) {
  auto [tensors, metadata] = read_safetensors(file);
  return {file.name(), std::move(tensors), {{file.name(), std::move(metadata)}}};
}

Checkpoint open_shards(const Folder& folder, const File& index) {
  Checkpoint checkpoint{.name = folder.path(), .tensors = {}};
  std::map<std::string, Safetensors> shards;
  for (const auto& [name, entry] : Json::parse(index)["weight_map"].members()) {
    const std::string shard = entry.string();
    if (shard.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      entry.refuse(concat("names ", quote(shard), ", which is not a file beside the index"));
    }
    if (!shards.contains(shard)) shards.emplace(shard, read_safetensors(folder.open(shard)));
    const auto tensor = shards.at(shard).tensors.find(name);
    if (tensor == shards.at(shard).tensors.end()) {
      throw InputError(
          concat((folder / shard).path(), ": lacks ", quote(name),
                 ", which the index puts there. The shards come from different downloads; get them again"));
    }
    checkpoint.tensors.insert(*tensor);
    checkpoint.files.try_emplace(tensor->second.file.name(), shards.at(shard).metadata);
  }
  if (shards.empty()) index.refuse("lists no tensors. Download it again");
  return checkpoint;
}

Checkpoint open_checkpoint(const Folder& folder) {
  const std::vector<std::string> names = folder.list();
  const std::string index = shortest(names, is_index);
  const std::string whole = shortest(names, is_whole);
  if (!index.empty() && (whole.empty() || index.size() <= (whole + ".index.json").size()))
    return open_shards(folder, folder.open(index));
  if (!whole.empty()) return open_checkpoint(folder.open(whole));
  if (const std::string shard = shortest(names, is_shard); !shard.empty()) {
    throw InputError(concat(folder.path(), ": has shards, but their index, ", shard.substr(0, shard.find('-')),
                            ".safetensors.index.json, is missing. Download it"));
  }
  throw InputError(folder.path() +
                   ": the weights are missing: there is no diffusion_pytorch_model.safetensors, model.safetensors or "
                   "index of shards. Download them");
}

}  // namespace mutoscope
