#include "pipelines/lora_labels.h"

#include <algorithm>
#include <set>

#include "formats/paths.h"
#include "pipelines/expert_names.h"

namespace mutoscope {
namespace {

Experts only(Expert expert) { return expert == Expert::high_noise ? Experts::high_noise : Experts::low_noise; }

// Torch pickles have none.
Metadata metadata_of(const std::string& path) {
  const std::string file = is_folder(path) ? path + "/adapter_model.safetensors" : path;
  try {
    return read_safetensors(File::open(file)).metadata;
  } catch (const InputError&) {
    return {};
  }
}

}  // namespace

bool LabelledLora::reaches(Expert expert) const { return binding.experts != only(other_than(expert)); }

double LabelledLora::highest_strength() const { return std::ranges::max(binding.strengths); }

void LoraLabels::add(const Adapter& adapter, const std::string& path) {
  labels_[adapter.id] = {Label::of(path, metadata_of(path))};
}

void LoraLabels::aim_pairs(std::vector<Binding>& bindings) {
  std::set<Expert> named;
  std::vector<std::pair<Binding*, Expert>> unaimed;
  for (Binding& binding : bindings) {
    const auto found = labels_.find(binding.adapter.id);
    if (found == labels_.end()) continue;
    found->second.is_aimed = false;
    const auto expert = clue_in(found->second.label, expert_named_in);
    if (!expert) continue;
    named.insert(expert->value);
    if (binding.experts == Experts::both) unaimed.emplace_back(&binding, expert->value);
  }
  if (named.size() < 2) return;
  for (const auto& [binding, expert] : unaimed) {
    binding->experts = only(expert);
    labels_.at(binding->adapter.id).is_aimed = true;
  }
}

std::vector<LabelledLora> LoraLabels::of(const std::vector<Binding>& bindings) const {
  std::vector<LabelledLora> loras;
  for (const Binding& binding : bindings) {
    const auto& [label, is_aimed] = labels_.at(binding.adapter.id);
    loras.push_back(
        {binding, label.name, clue_in(label, expert_named_in), clue_in(label, distillation_named_in), is_aimed});
  }
  return loras;
}

}  // namespace mutoscope
