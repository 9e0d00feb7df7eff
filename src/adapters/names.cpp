#include "adapters/names.h"

#include <algorithm>
#include <array>

#include "adapters/prefixes.h"
#include "core/text.h"

namespace mutoscope {
namespace {

std::vector<std::string> names_in(const Checkpoint& checkpoint) {
  std::vector<std::string> names;
  names.reserve(checkpoint.tensors.size());
  for (const auto& [name, tensor] : checkpoint.tensors) names.push_back(name);
  return names;
}

const TensorNames* family_of(const std::vector<std::string>& names, const KnownNames& known) {
  for (const std::string& name : names) {
    const std::string bare = bare_path(name);
    for (const TensorNames* family : known) {
      if (family->is_signature(bare)) return family;
    }
  }
  return nullptr;
}

}  // namespace

std::string_view ending_of(Leaf leaf) {
  return std::array{".weight", ".bias", ".modulation"}[static_cast<size_t>(leaf)];
}

ModelNames::ModelNames(const Checkpoint& checkpoint, const KnownNames& known)
    : ModelNames(names_in(checkpoint), known) {}

ModelNames::ModelNames(const std::vector<std::string>& names, const KnownNames& known)
    : family_(family_of(names, known)) {
  std::set<std::string> paths;
  for (const std::string& name : names) {
    const std::string path = split_prefix(name).path;
    if (!paths.insert(path).second) shared_paths_.insert(path);
    has_optional_layers_ = has_optional_layers_ || is_optional(name);
  }
  for (const std::string& name : names) {
    std::set<std::string> aliases{name, split_prefix(name).path, spell(name, Spelling::original),
                                  spell(name, Spelling::diffusers)};
    const std::string_view blocks = family_ == nullptr ? "" : family_->short_blocks;
    for (const std::string& alias : std::set(aliases)) {
      if (!blocks.empty() && alias.starts_with(blocks)) aliases.insert("blocks." + alias.substr(blocks.size()));
    }
    // A bare path gives way to another tensor that has it as its own.
    if (const std::string bare = bare_path(name); !paths.contains(bare)) aliases.insert(bare);
    for (const std::string& alias : aliases) aliases_.emplace(underscored(alias), std::pair(alias, name));
  }
}

std::vector<std::string> ModelNames::find(std::string_view path) const {
  std::set<std::string> alike;
  std::set<std::string> same;
  for (auto [entry, end] = aliases_.equal_range(underscored(path)); entry != end; ++entry) {
    const auto& [alias, name] = entry->second;
    if (name == path) return {name};
    alike.insert(name);
    if (alias == path) same.insert(name);
  }
  return same.empty() ? std::vector(alike.begin(), alike.end()) : std::vector(same.begin(), same.end());
}

std::vector<std::string> ModelNames::find(const std::string& layer, Leaf leaf) const {
  std::vector<std::string> found = find(concat(layer, ending_of(leaf)));
  if (found.empty() && leaf == Leaf::weight) found = find(layer);  // a table, named in full
  if (found.empty() && underscored(layer).ends_with("_to_out")) found = find(concat(layer, ".0", ending_of(leaf)));
  return found;
}

std::string ModelNames::spell(const std::string& name, Spelling spelling) const {
  if (family_ != nullptr) return family_->translate(bare_path(name), spelling);
  // In a language model, "model." is part of the path, and the head lies outside it.
  const LayerName layer = split_prefix(name);
  return layer.prefix == "model." || shared_paths_.contains(layer.path) ? name : layer.path;
}

bool ModelNames::is_optional(std::string_view path) const {
  if (family_ == nullptr || has_optional_layers_) return false;
  const auto has_part = [](std::string_view name, std::string_view layer) {
    return concat("_", underscored(name), "_").find(concat("_", layer, "_")) != std::string::npos;
  };
  return std::ranges::any_of(family_->optional_layers, [&](std::string_view layer) { return has_part(path, layer); });
}

}  // namespace mutoscope
