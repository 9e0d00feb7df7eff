#include "adapters/known_family.h"

#include <algorithm>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

constexpr std::string_view kBlocks = "blocks_";

// The tensors of the layers that these patterns stand for.
std::vector<std::string> tensors_of(std::span<const std::string_view> patterns) {
  std::vector<std::string> tensors;
  std::vector<std::string> pending(patterns.begin(), patterns.end());
  while (!pending.empty()) {
    const std::string pattern = std::move(pending.back());
    pending.pop_back();
    const size_t open = pattern.find('{');
    const size_t close = pattern.find('}');
    if (open != std::string::npos) {
      for (size_t start = open + 1; start < close;) {
        const size_t end = pattern.find_first_of(",}", start);
        pending.push_back(
            concat(pattern.substr(0, open), pattern.substr(start, end - start), pattern.substr(close + 1)));
        start = end + 1;
      }
    } else if (pattern.ends_with('!')) {
      tensors.push_back(pattern.substr(0, pattern.size() - 1));
    } else {
      tensors.insert(tensors.end(), {pattern + ".weight", pattern + ".bias"});
    }
  }
  return tensors;
}

std::vector<std::string> all_tensors_of(const TensorNames& family) {
  std::vector<std::string> tensors = tensors_of(family.own_layers);
  std::ranges::move(tensors_of(family.common_layers), std::back_inserter(tensors));
  return tensors;
}

std::string path_of(const Change& change) { return bare_path(change.style.prefix + change.path); }

// Empty for a layer outside the blocks.
std::string block_of(const std::string& path) {
  const size_t at = underscored(path).find(kBlocks);
  if (at == std::string::npos) return "";
  const size_t start = at + kBlocks.size();
  return path.substr(start, path.find_first_not_of("0123456789", start) - start);
}

std::string in_block(std::string path, const std::string& block) {
  const std::string old = block_of(path);
  return old.empty() ? path : path.replace(underscored(path).find(kBlocks) + kBlocks.size(), old.size(), block);
}

bool is_of_text_encoder(const Change& change) { return change.style.network == NetworkKind::text_encoder; }

}  // namespace

FamilyLayers::FamilyLayers(const TensorNames& family) : family_(family), names_(all_tensors_of(family), {&family}) {
  std::ranges::move(tensors_of(family.own_layers), std::inserter(own_tensors_, own_tensors_.end()));
}

std::string FamilyLayers::tensor_of(const Change& change) const {
  return in_block(tensor_in_block_zero(change), block_of(path_of(change)));
}

bool FamilyLayers::recognise(const AdapterFile& adapter) const {
  bool any_particular = false;  // since many models have a proj_out
  for (const Change& change : adapter.changes) {
    if (is_of_text_encoder(change)) continue;
    const std::string tensor = tensor_in_block_zero(change);
    if (tensor.empty()) continue;
    const bool is_in_block = !block_of(tensor).empty();
    const bool has_upstream_name = !underscored(tensor).starts_with(underscored(in_block(path_of(change), "0")));
    if (own_tensors_.contains(tensor) || (is_in_block && has_upstream_name)) return true;
    any_particular = any_particular || is_in_block || has_upstream_name;
  }
  return any_particular && have_all_of(adapter);
}

bool FamilyLayers::have_all_of(const AdapterFile& adapter) const {
  return std::ranges::all_of(adapter.changes, [this](const Change& change) {
    return is_of_text_encoder(change) || !tensor_in_block_zero(change).empty();
  });
}

bool FamilyLayers::overlap(const AdapterFile& adapter) const {
  return std::ranges::any_of(adapter.changes, [this](const Change& change) {
    return is_of_text_encoder(change) ? family_.is_text_encoder_path(text_encoder_path(change.path))
                                      : !tensor_in_block_zero(change).empty();
  });
}

std::string FamilyLayers::tensor_in_block_zero(const Change& change) const {
  const std::string path = in_block(path_of(change), "0");
  // Only a model can say that "blocks" is short for something else.
  if (!family_.short_blocks.empty() && underscored(path).starts_with(kBlocks)) return "";
  const std::vector<std::string> found = names_.find(path, change.leaf);
  return found.size() == 1 ? found[0] : "";
}

// Families share some names, so one that has all of the LoRA's layers comes before one that has only some.
const TensorNames* family_of(const AdapterFile& adapter, const KnownNames& known) {
  const TensorNames* found = nullptr;
  for (const TensorNames* family : known) {
    const FamilyLayers layers(*family);
    if (!layers.recognise(adapter)) continue;
    if (layers.have_all_of(adapter)) return family;
    if (found == nullptr) found = family;
  }
  return found;
}

const TensorNames* common_family_of(const std::vector<const AdapterFile*>& adapters, const KnownNames& known) {
  std::vector<const TensorNames*> own(adapters.size());
  std::ranges::transform(adapters, own.begin(),
                         [&known](const AdapterFile* adapter) { return family_of(*adapter, known); });
  const auto first = std::ranges::find_if(own, [](const TensorNames* family) { return family != nullptr; });
  if (first == own.end()) return nullptr;
  const FamilyLayers layers(**first);
  for (size_t i = 0; i < adapters.size(); ++i) {
    if (own[i] == nullptr ? layers.overlap(*adapters[i]) : own[i] == *first) continue;
    throw InputError(concat(adapters[i]->name, ": is for ", own[i] == nullptr ? "another model" : own[i]->name,
                            ", but ", adapters[first - own.begin()]->name, " is for ", (*first)->name,
                            ". LoRAs of different families can't be merged"));
  }
  return *first;
}

}  // namespace mutoscope
