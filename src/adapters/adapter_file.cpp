#include "adapters/adapter_file.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "adapters/layer_reader.h"
#include "core/text.h"
#include "formats/checkpoint.h"
#include "formats/compressed.h"
#include "formats/paths.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

std::string weights_path_of(const std::string& path) {
  std::error_code error;
  if (!is_folder(path)) return path;
  // PEFT's name, and diffusers'.
  for (const char* name :
       {kPeftWeights, "pytorch_lora_weights.safetensors", kOldPeftWeights, "pytorch_lora_weights.bin"}) {
    if (fs::exists(fs::path(path) / name, error)) return fs::path(path) / name;
  }
  throw InputError(concat(path, ": is a folder with no ", kPeftWeights, ". Name an adapter's file, or a PEFT folder"));
}

PeftConfig read_config(const std::string& weights, AdapterFile& adapter) try {
  std::error_code error;
  const fs::path beside = fs::path(weights).replace_filename(kPeftConfig);
  const fs::path name = fs::path(weights).filename();
  if ((name == kPeftWeights || name == kOldPeftWeights) && fs::exists(fs::symlink_status(beside, error))) {
    adapter.is_peft_folder = true;
    adapter.files.push_back(beside);
    const File file = File::open(beside);
    file.refuse_failed_download();
    return {file.contents(), file.name()};
  }
  const auto entry = adapter.metadata.find(kPeftMetadataKey);
  return entry == adapter.metadata.end() ? PeftConfig()
                                         : PeftConfig(entry->second, concat(weights, ", ", kPeftMetadataKey));
} catch (const InputError& error) {
  throw InputError(
      concat(adapter.name, ": has a broken ", adapter.is_peft_folder ? kPeftConfig : "config", ": ", error.what()));
}

// Models have tensors named x.up.weight and x.alpha too, but among many others.
bool looks_like_a_checkpoint(const std::vector<Key>& keys, size_t unknown_count) {
  const auto could_be_a_models = [](const Key& key) {
    return key.role == Role::alpha || key.suffix.starts_with(".up") || key.suffix.starts_with(".down");
  };
  return std::ranges::all_of(keys, could_be_a_models) && (keys.empty() || unknown_count > keys.size() / 2);
}

}  // namespace

std::string_view ending_of(Leaf leaf) {
  return std::array{".weight", ".bias", ".modulation"}[static_cast<size_t>(leaf)];
}

AdapterFile read_adapter(const std::string& path, int64_t most_copied) {
  File file = File::open(weights_path_of(path));
  if (is_compressed(file)) file.refuse("is compressed, which only a model's weights may be. Unpack it with `zstd -d`");
  Checkpoint contents = open_checkpoint(file);
  if (std::ssize(file.contents()) <= most_copied) contents = open_checkpoint(file = file.copy());
  AdapterFile adapter{.name = path, .files = {file.name()}, .metadata = contents.files.at(file.name()), .source = file};
  const PeftConfig config = read_config(file.name(), adapter);

  std::vector<Key> keys;
  std::vector<Tensor> tensors;
  for (const auto& [name, stored] : contents.tensors) {
    const bool bundled = name.starts_with("bundle_emb.");
    const std::optional<Key> key = bundled ? std::nullopt : parse_key(name);
    if (!key) {
      (bundled ? adapter.skipped_keys : adapter.unknown_keys).push_back(name);
      continue;
    }
    if (key->role == Role::unsupported) {
      file.refuse(concat("is of an unsupported kind, ", key->unsupported_kind, " (", quote(name),
                         "). LoRA, DoRA, LoHa, LoKr and whole deltas are supported"));
    }
    keys.push_back(*key);
    tensors.push_back(stored.view());
  }
  if (looks_like_a_checkpoint(keys, adapter.unknown_keys.size())) {
    file.refuse("has no adapter keys: it looks like a checkpoint. `mutoscope lora extract` makes an adapter from one");
  }

  std::map<std::string, LayerReader> layers;
  for (size_t i = 0; i < keys.size(); ++i) {
    layers.try_emplace(keys[i].prefix + keys[i].path, file, config).first->second.add(keys[i], tensors[i]);
  }
  // An alpha whose other keys are of an unknown kind is unknown with them.
  std::erase_if(layers, [&](const auto& entry) {
    const auto is_its = [&](const std::string& key) { return key.starts_with(entry.first + "."); };
    if (!entry.second.has_only_alpha() || std::ranges::none_of(adapter.unknown_keys, is_its)) return false;
    adapter.unknown_keys.push_back(entry.first + ".alpha");
    return true;
  });
  // Faults of structure are reported before those of value.
  for (const auto& [name, layer] : layers) layer.read(adapter.changes);
  for (const auto& [name, layer] : layers) {
    layer.check_values();
    file.drop_pages();
  }
  if (adapter.changes.empty()) file.refuse("has no adapter keys of a known kind");
  return adapter;
}

}  // namespace mutoscope
