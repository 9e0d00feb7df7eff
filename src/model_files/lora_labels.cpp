#include "model_files/lora_labels.h"

#include <algorithm>
#include <set>

#include "adapters/model_match.h"
#include "core/text.h"
#include "model_files/expert_names.h"
#include "settings/message.h"

namespace mutoscope {
namespace {

Experts only(Expert expert) { return expert == Expert::high_noise ? Experts::high_noise : Experts::low_noise; }

Experts experts_named_by_keys(const AdapterFile& file) {
  const std::set<NetworkKind> named = networks_named_by(file);
  const bool has_high = named.contains(NetworkKind::high_noise);
  if (named.contains(NetworkKind::transformer) || has_high == named.contains(NetworkKind::low_noise))
    return Experts::both;
  return has_high ? Experts::high_noise : Experts::low_noise;
}

std::optional<ReferenceFactors> reference_factors_in(const Metadata& metadata) {
  const auto space = metadata.find("reference_downscale_factor");
  const auto time = metadata.find("reference_temporal_scale_factor");
  if (space == metadata.end() && time == metadata.end()) return std::nullopt;
  return ReferenceFactors{space == metadata.end() ? "1" : space->second, time == metadata.end() ? "1" : time->second};
}

}  // namespace

NetworkKind aim_of(Experts experts) {
  if (experts == Experts::both) return NetworkKind::transformer;
  return experts == Experts::high_noise ? NetworkKind::high_noise : NetworkKind::low_noise;
}

bool LabelledLora::reaches(Expert one) const {
  return binding.experts != only(other_than(one)) && keyed_for != only(other_than(one));
}

double LabelledLora::highest_strength() const { return std::ranges::max(binding.strengths); }

bool LabelledLora::distils_in_full() const {
  return distillation && !distillation->value.may_be_a_subject && highest_strength() >= kFullStrength;
}

void LabelledLora::refuse_if_misaimed() const {
  if (!expert) return;
  const Expert other = other_than(expert->value);
  if (!reaches(other)) return;
  throw LoraMismatch(message(claim(), ", but would change the ", name_of(other), " one. Give it with ",
                             lora_flag(expert->value), ", and its partner with ", lora_flag(other),
                             way_out_of(*expert)));
}

std::string LabelledLora::claim() const { return concat(name, ": ", claim_of(expert.value(), "a LoRA for ")); }

bool distils(const LabelledLora& lora, const Request& request) {
  if (!lora.distillation || lora.highest_strength() <= 0) return false;
  if (lora.distils_in_full()) return true;
  const bool is_weak = lora.highest_strength() < kFullStrength;
  if ((request.steps || !request.sigmas.empty()) && request.cfg_scale) return false;
  throw LoraMismatch(message(
      lora.name,
      is_weak ? ": is a few-step distillation at a low strength" : ": may be a few-step distillation, by its name",
      ", so the right settings are unknown. Give both {steps} and {cfg_scale}, such as 4 and 1 ",
      "for a distillation in full"));
}

void LoraLabels::add(const Adapter& adapter, const AdapterFile& file) {
  labels_[adapter.id] = {Label::of(file.name, file.metadata), experts_named_by_keys(file),
                         reference_factors_in(file.metadata)};
}

void LoraLabels::aim_pairs(std::vector<Binding>& bindings) {
  std::set<Expert> named;
  std::vector<std::pair<Binding*, Expert>> unaimed;
  for (Binding& binding : bindings) {
    const auto found = labels_.find(binding.adapter.id);
    if (found == labels_.end()) continue;
    found->second.is_aimed = false;
    const auto expert = expert_in(found->second.label, families_);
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

void LoraLabels::stage_in_context(std::vector<Binding>& bindings) const {
  for (Binding& binding : bindings) {
    const auto found = labels_.find(binding.adapter.id);
    if (found != labels_.end() && found->second.reference_factors && binding.stages == Stages::both)
      binding.stages = Stages::first;
  }
}

std::vector<LabelledLora> LoraLabels::of(const std::vector<Binding>& bindings) const {
  std::vector<LabelledLora> loras;
  for (const Binding& binding : bindings) {
    const auto& [label, keyed_for, reference_factors, is_aimed] = labels_.at(binding.adapter.id);
    loras.push_back({binding, label.name, expert_in(label, families_), clue_in(label, distillation_named_in), is_aimed,
                     keyed_for, reference_factors});
  }
  return loras;
}

}  // namespace mutoscope
