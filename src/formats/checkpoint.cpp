#include "formats/checkpoint.h"

#include <algorithm>

#include "core/text.h"
#include "formats/compressed.h"
#include "formats/gguf.h"
#include "formats/json.h"
#include "formats/quantized_layers.h"
#include "formats/torch_file.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

enum class Role : uint8_t { none, index, shard, whole };

Role role_of(std::string_view name, std::string_view ending) {
  // Some upstream folders keep the encoders beside the transformer, as models_t5_... and models_clip_...
  if (name.starts_with("models_")) return Role::none;
  if (!name.starts_with("diffusion_pytorch_model") && !name.starts_with(ending == ".bin" ? "pytorch_model" : "model"))
    return Role::none;
  if (name.find(concat(ending, ".index.")) != std::string::npos && name.ends_with(".json")) return Role::index;
  if (!name.ends_with(ending)) return Role::none;
  return name.find("-of-") == std::string::npos ? Role::whole : Role::shard;
}

// Of several variants, such as model.safetensors and model.fp16.safetensors, the plain one has the shortest name.
std::string shortest(const std::vector<std::string>& names, std::string_view ending, Role role) {
  std::string best;
  for (const std::string& name : names) {
    if (role_of(name, ending) == role && (best.empty() || name.size() < best.size())) best = name;
  }
  return best;
}

File open_weights(const Folder& folder, const std::string& name) {
  const std::string compressed = concat(name, kCompressedEnding);
  return folder.open(!folder.has(name) && folder.has(compressed) ? compressed : name);
}

Checkpoint open_as_stored(const File& file) {
  if (is_gguf(file)) {
    auto [tensors, metadata] = read_gguf(file);
    return {file.name(), std::move(tensors), {{file.name(), std::move(metadata)}}, false, {file}};
  }
  if (is_torch_file(file)) return {file.name(), read_torch_file(file), {{file.name(), {}}}, false, {file}};
  const bool compressed = is_compressed(file);
  auto [tensors, metadata] = compressed ? read_compressed_safetensors(file) : read_safetensors(file);
  return {file.name(), std::move(tensors), {{file.name(), std::move(metadata)}}, !compressed, {file}};
}

}  // namespace

Checkpoint open_checkpoint(const File& file) {
  Checkpoint checkpoint = open_as_stored(file);
  fold_scales(checkpoint);
  return checkpoint;
}

Checkpoint open_shards(const Folder& folder, const File& index) {
  Checkpoint checkpoint{.name = folder.path(), .tensors = {}};
  std::map<std::string, Checkpoint> shards;
  for (const auto& [name, entry] : Json::parse(index)["weight_map"].members()) {
    const std::string shard = entry.string();
    if (shard.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      entry.refuse(concat("names ", quote(shard), ", which is not a file beside the index"));
    }
    if (!shards.contains(shard)) shards.emplace(shard, open_as_stored(open_weights(folder, shard)));
    const auto tensor = shards.at(shard).tensors.find(name);
    if (tensor == shards.at(shard).tensors.end()) {
      throw InputError(
          concat(shards.at(shard).name, ": lacks ", quote(name),
                 ", which the index puts there. The shards come from different downloads; get them again"));
    }
    checkpoint.tensors.insert(*tensor);
  }
  if (shards.empty()) index.refuse("lists no tensors. Download it again");
  for (const auto& [name, shard] : shards) {
    checkpoint.files.insert(shard.files.begin(), shard.files.end());
    checkpoint.is_plain &= shard.is_plain;
    checkpoint.sources.push_back(shard.sources[0]);
  }
  fold_scales(checkpoint);
  return checkpoint;
}

Checkpoint open_checkpoint(const Folder& folder) {
  std::vector<std::string> names = folder.list();
  for (std::string& name : names) {
    if (name.ends_with(concat(".safetensors", kCompressedEnding))) name.resize(name.size() - kCompressedEnding.size());
  }
  for (const std::string_view ending : {".safetensors", ".bin"}) {
    const std::string index = shortest(names, ending, Role::index);
    const std::string whole = shortest(names, ending, Role::whole);
    const std::string shard = shortest(names, ending, Role::shard);
    // Whoever downloads the .bin files alone often gets every index too.
    const bool only_bin = ending != ".bin" && whole.empty() && shard.empty() &&
                          !(shortest(names, ".bin", Role::whole) + shortest(names, ".bin", Role::shard)).empty();
    if (only_bin) continue;
    if (!index.empty() && (whole.empty() || index.size() <= (whole + ".index.json").size()))
      return open_shards(folder, folder.open(index));
    if (!whole.empty()) return open_checkpoint(open_weights(folder, whole));
    if (!shard.empty()) {
      throw InputError(concat(folder.path(), ": has shards, but their index, ", shard.substr(0, shard.find('-')),
                              ending, ".index.json, is missing. Download it"));
    }
  }
  throw InputError(folder.path() +
                   ": the weights are missing: there is no diffusion_pytorch_model.safetensors, model.safetensors, "
                   ".bin file of either or index of shards. Download them");
}

}  // namespace mutoscope
