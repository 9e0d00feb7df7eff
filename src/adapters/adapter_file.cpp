#include "adapters/adapter_file.h"

#include <algorithm>
#include <filesystem>

#include "adapters/layer_reader.h"
#include "core/stop.h"
#include "core/text.h"
#include "formats/checkpoint.h"
#include "formats/compressed.h"
#include "formats/integrity.h"
#include "formats/paths.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

std::string weights_path_of(const std::string& path) {
  if (!is_folder(path)) return path;
  if (std::string weights = weights_in_folder(path); !weights.empty()) return weights;
  throw InputError(concat(path, ": is a folder with no ", kPeftWeights, ". Name a LoRA's file, or a PEFT folder"));
}

// Models have tensors named x.up.weight and x.alpha too, but among many others.
bool looks_like_a_checkpoint(const std::vector<Key>& keys, size_t unknown_count) {
  const auto could_be_a_models = [](const Key& key) {
    return key.role == Role::alpha || key.suffix.starts_with(".up") || key.suffix.starts_with(".down");
  };
  return std::ranges::all_of(keys, could_be_a_models) && (keys.empty() || unknown_count > keys.size() / 2);
}

// diffusers and DiffSynth-Studio number only the low-noise expert, so the layers beside its own are the other's.
void name_high_noise_expert(std::vector<Change>& changes) {
  const auto names = [&changes](NetworkKind network) {
    return std::ranges::any_of(changes, [network](const Change& change) { return change.style.network == network; });
  };
  if (!names(NetworkKind::low_noise) || names(NetworkKind::high_noise)) return;
  for (Change& change : changes) {
    if (change.style.network == NetworkKind::transformer) change.style.network = NetworkKind::high_noise;
  }
}

}  // namespace

std::string fingerprint_of_adapter(const std::string& path) {
  return fingerprint_of(std::vector{File::open(weights_path_of(path))});
}

std::string weights_in_folder(const std::string& folder) {
  std::error_code error;
  // PEFT's name, and diffusers'.
  for (const char* name :
       {kPeftWeights, "pytorch_lora_weights.safetensors", kOldPeftWeights, "pytorch_lora_weights.bin"}) {
    if (fs::exists(fs::path(folder) / name, error)) return fs::path(folder) / name;
  }
  return "";
}

AdapterFile read_adapter(const std::string& path, const AdapterReading& reading) {
  File file = File::open(weights_path_of(path));
  if (is_compressed(file)) file.refuse("is compressed, which only a model's weights may be. Unpack it with `zstd -d`");
  Checkpoint contents = open_checkpoint(file);
  if (!reading.headers_only) refuse_if_half_downloaded(contents, true);
  if (!reading.headers_only && std::ssize(file.contents()) <= reading.most_copied)
    contents = open_checkpoint(file = file.copy(reading.stop));
  AdapterFile adapter{.name = path, .files = {file.name()}, .metadata = contents.files.at(file.name()), .source = file};
  const StatedScale scale(adapter, reading.stop);

  std::vector<Key> keys;
  std::vector<Tensor> tensors;
  for (const auto& [name, stored] : contents.tensors) {
    throw_if_stopped(reading.stop);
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
    file.refuse("has no LoRA keys: it looks like a checkpoint. `mutoscope lora extract` makes a LoRA from one");
  }

  std::map<std::string, LayerReader> layers;
  for (size_t i = 0; i < keys.size(); ++i) {
    layers.try_emplace(keys[i].layer, file, scale, keys[i].layer).first->second.add(keys[i], tensors[i]);
  }
  // An alpha whose other keys are of an unknown kind is unknown with them.
  const std::vector<std::string> unknown = adapter.unknown_keys;  // sorted, as the tensors are
  std::erase_if(layers, [&](const auto& entry) {
    const auto next = std::ranges::lower_bound(unknown, entry.first + ".");
    if (!entry.second.has_only_alpha() || next == unknown.end() || !next->starts_with(entry.first + ".")) return false;
    adapter.unknown_keys.push_back(entry.first + ".alpha");
    return true;
  });
  // Faults of structure are reported before those of value.
  for (const auto& [name, layer] : layers) {
    throw_if_stopped(reading.stop);
    layer.read(adapter.changes);
    file.finish_reading();
  }
  for (const auto& [name, layer] : layers) {
    throw_if_stopped(reading.stop);
    if (!reading.headers_only) layer.check_values();
    file.finish_reading();
  }
  if (adapter.changes.empty()) file.refuse("has no LoRA keys of a known kind");
  name_high_noise_expert(adapter.changes);
  return adapter;
}

}  // namespace mutoscope
