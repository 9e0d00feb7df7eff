#include "api/tool_labels.h"

#include <algorithm>

#include "core/text.h"
#include "engine/networks.h"
#include "families/registry.h"
#include "model_files/expert_names.h"
#include "model_files/lora_labels.h"

namespace mutoscope {
namespace {

Experts experts_of(NetworkKind aim) {
  if (aim == NetworkKind::transformer) return Experts::both;
  return aim == NetworkKind::high_noise ? Experts::high_noise : Experts::low_noise;
}

std::vector<LabelledLora> labelled(const std::vector<WeightedAdapter>& adapters, bool aims_pairs) {
  LoraLabels labels(all_families());
  std::vector<Binding> bindings;
  for (const auto& [file, strength, aim] : adapters) {
    bindings.push_back({.adapter = {.id = bindings.size()}, .strengths = {strength}, .experts = experts_of(aim)});
    labels.add(bindings.back().adapter, file);
  }
  if (aims_pairs) labels.aim_pairs(bindings);
  return labels.of(bindings);
}

void note_distillation(const LabelledLora& lora, Metadata& metadata) {
  if (!lora.distils_in_full()) return;
  // transformers asks for "format" in a file that has any metadata.
  if (metadata.empty()) metadata.emplace("format", "pt");
  metadata[kDistillationKey] = concat(lora.distillation.value().value.steps, "steps");
}

// One expert's file may be baked alone.
void refuse_the_other_experts(const LabelledLora& lora, const Checkpoint& transformer) {
  const std::optional<Clue<Expert>> own = expert_in(Label::of(transformer), all_families());
  if (!lora.expert || !own || own->value == lora.expert->value) return;
  throw LoraMismatch(concat(lora.claim(), ", but ", transformer.name, " ", claim_of(*own, ""),
                            ". Bake it into the other", way_out_of(*lora.expert)));
}

}  // namespace

ToolResult bake_labelled(Ops& ops, BaseModel model, std::vector<WeightedAdapter> adapters, const ToolOptions& options) {
  const bool has_two_experts = model.find(NetworkKind::high_noise) != nullptr;
  const std::vector<LabelledLora> loras = labelled(adapters, has_two_experts);
  for (size_t i = 0; i < loras.size(); ++i) {
    const LabelledLora& lora = loras[i];
    adapters[i].aim = aim_of(lora.binding.experts);
    if (has_two_experts) lora.refuse_if_misaimed();
    for (const BaseModel::Network& network : model.networks) {
      const Expert expert = network.kind == NetworkKind::high_noise ? Expert::high_noise : Expert::low_noise;
      if (!is_a_transformer(network.kind) || (has_two_experts && !lora.reaches(expert))) continue;
      Checkpoint& transformer = model.sources[network.source].checkpoint;
      if (!has_two_experts) refuse_the_other_experts(lora, transformer);
      for (auto& [path, metadata] : transformer.files) note_distillation(lora, metadata);
    }
  }
  return bake(ops, model, adapters, options);
}

std::vector<WeightedAdapter> relabelled_for_merging(std::vector<WeightedAdapter> adapters) {
  const std::vector<LabelledLora> loras = labelled(adapters, false);
  const auto has_one_for = [&loras](Expert expert) {
    return std::ranges::any_of(loras,
                               [=](const LabelledLora& lora) { return lora.expert && lora.expert->value == expert; });
  };
  const bool mixes_experts = has_one_for(Expert::high_noise) && has_one_for(Expert::low_noise);
  for (size_t i = 0; i < adapters.size(); ++i) {
    Metadata& metadata = adapters[i].adapter.metadata;
    const auto set_aside_if_false = [&](const char* key) {
      if (!metadata.contains(key)) return;
      const std::string title = metadata.at(key);
      if (!distillation_named_in(title) && !(mixes_experts && expert_in({.stated = title}, all_families()))) return;
      metadata.erase(key);
      metadata[concat("merged.", key)] = title;
    };
    std::ranges::for_each(kTitleKeys, set_aside_if_false);
    std::ranges::for_each(kFirstNameKeys, set_aside_if_false);
    set_aside_if_false(kDistillationKey);
    note_distillation(loras[i], metadata);
  }
  return adapters;
}

}  // namespace mutoscope
