#include "model_files/tool_model.h"

#include <algorithm>
#include <filesystem>

#include "formats/paths.h"
#include "model_files/assembly.h"
#include "model_files/demo.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

using Address = std::tuple<std::string, const char*, size_t>;

// Tensors that were copied out of a pickle all start at 0, so only their memory tells them apart.
Address place_of(const StoredTensor& tensor) {
  return {tensor.file.name(), tensor.file.is_mapped() ? nullptr : tensor.file.contents().data(), tensor.offset};
}

// A component's tensors have been renamed but not moved, so their addresses lead to their stored names.
std::map<std::string, std::string> stored_names_of(const parts::Component& component, const Checkpoint& whole) {
  std::multimap<Address, std::string> by_place;
  for (const auto& [name, tensor] : whole.tensors) {
    if (tensor.bytes() > 0) by_place.emplace(place_of(tensor), name);
  }
  std::map<std::string, std::string> names;
  for (const auto& [name, tensor] : component.weights.tensors) {
    // Tied tensors share a place.
    for (auto [entry, end] = by_place.equal_range(place_of(tensor)); entry != end; ++entry) {
      if (!names.contains(name) || entry->second.ends_with(name)) names[name] = entry->second;
    }
  }
  return names;
}

// The LoRA tools also take files that `generate` can't use.
std::vector<parts::Component> components_of(const Checkpoint& whole, Families families) try {
  return parts::Contents::of(whole, families).components;
} catch (const InputError&) {
  return {};
}

// One file may hold the text encoder, the connectors and the VAEs beside the transformer.
void add_networks_within(BaseModel& model, size_t source, Families families) {
  const Checkpoint& whole = model.sources[source].checkpoint;
  for (const parts::Component& component : components_of(whole, families)) {
    std::map<std::string, std::string> names = stored_names_of(component, whole);
    const std::string_view part = component.format->part;
    if (part == "transformer") {
      Checkpoint& own = std::ranges::find(model.networks, source, &BaseModel::Network::source)->checkpoint;
      own.tensors.clear();
      for (const auto& [name, stored] : names) own.tensors.emplace(stored, whole.tensors.at(stored));
    } else if (part == "projection" && model.networks.back().kind == NetworkKind::connectors) {
      model.networks.back().checkpoint.tensors.insert(component.weights.tensors.begin(),
                                                      component.weights.tensors.end());
      model.networks.back().stored_names.merge(names);
    } else if (part == "connectors" || part == "projection" || part == "text_encoder") {
      model.networks.push_back({part == "text_encoder" ? NetworkKind::text_encoder : NetworkKind::connectors, source,
                                component.weights, std::move(names)});
    }
  }
}

std::string path_within(const Folder& top, const fs::path& folder) {
  std::error_code error;
  const std::string relative = fs::relative(fs::absolute(folder, error), top.path(), error);
  return relative == "." ? "" : relative;
}

// The result is nullopt for another kind of folder, or for weights that come without their config.
std::optional<UpstreamModel> upstream_model_in(const std::string& path, Families families) try {
  const auto found = find_upstream_model({.model = path}, families);
  return found ? std::optional(found->second) : std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

BaseModel open_upstream_model(const UpstreamModel& upstream, Families families) {
  const Folder& top = upstream.folder;
  BaseModel model{.name = top.path(), .folder = top};
  if (upstream.parts.contains("transformer")) {
    const Checkpoint& weights = upstream.parts.at("transformer").checkpoint.value();
    model.add(NetworkKind::transformer,
              {path_within(top, fs::path(weights.files.begin()->first).parent_path()), weights});
    const Folder& text = upstream.parts.at("text_encoder").folder;
    model.add_if_readable(NetworkKind::text_encoder, text, path_within(top, text.path()));
    return model;
  }

  const Options& files = upstream.options;
  const auto add = [&](NetworkKind kind, const std::string& folder) {
    model.add(kind, {path_within(top, folder), open_checkpoint(Folder(folder))});
  };
  const bool has_experts = !files.high_noise_diffusion_model.empty();
  if (has_experts) add(NetworkKind::high_noise, files.high_noise_diffusion_model);
  add(has_experts ? NetworkKind::low_noise : NetworkKind::transformer, files.diffusion_model);
  if (files.t5xxl.empty()) return model;
  model.sources.push_back({"", open_checkpoint(File::open(files.t5xxl)), false});
  add_networks_within(model, model.sources.size() - 1, families);
  return model;
}

}  // namespace

std::optional<BaseModel> open_base_model(const std::string& path, Families families, std::string_view qkv_order) {
  if (path.empty()) return std::nullopt;
  if (const std::optional<Folder> demo = built_in_model(path)) return BaseModel::open(*demo);
  if (const auto upstream = is_folder(path) ? upstream_model_in(path, families) : std::nullopt)
    return open_upstream_model(*upstream, families);
  BaseModel model = BaseModel::open(path);
  if (model.sources.size() == 1) add_networks_within(model, 0, families);
  // The order goes into the source's metadata too, so that a baked file states it.
  for (BaseModel::Network& network : model.networks) {
    if (!is_a_transformer(network.kind)) continue;
    Checkpoint& source = model.sources[network.source].checkpoint;
    if (!settle_qkv_order(source, qkv_order, families).empty()) network.checkpoint.files = source.files;
  }
  return model;
}

}  // namespace mutoscope
