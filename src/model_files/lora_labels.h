#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "adapters/adapter_file.h"
#include "model_files/distillation.h"
#include "model_files/family.h"
#include "model_files/labels.h"
#include "mutoscope/adapter.h"
#include "mutoscope/error.h"

namespace mutoscope {

// A job is refused for a LoRA that it lacks or misuses, so the same job with other LoRAs may be right.
class LoraMismatch : public InputError {
 public:
  using InputError::InputError;
};

// ComfyUI's templates give a distillation at least this strength. Below it, people keep the model's own steps and
// guidance.
constexpr double kFullStrength = 0.5;

NetworkKind aim_of(Experts experts);

// A bound LoRA, and what its label says of it.
struct LabelledLora {
  bool reaches(Expert one) const;
  double highest_strength() const;
  // Whether it is surely a distillation, and strong enough to bring its settings.
  bool distils_in_full() const;
  // Of a model with two experts, it may change only the one that its label names.
  void refuse_if_misaimed() const;
  // "NAME: is a LoRA for the high-noise expert"
  std::string claim() const;

  Binding binding;
  std::string name;
  std::optional<Clue<Expert>> expert;
  std::optional<Clue<Distillation>> distillation;
  bool is_aimed_by_label = false;  // it was bound to both experts, and goes to its own alone
  Experts keyed_for = Experts::both;
};

// Whether a LoRA is meant to make the model a distilled one. It throws a LoraMismatch if that is unclear and the
// request leaves the steps or the guidance to the defaults.
bool distils(const LabelledLora& lora, const Request& request);

// The labels of a pipeline's registered LoRAs.
class LoraLabels {
 public:
  explicit LoraLabels(Families families) : families_(families) {}

  void add(const Adapter& adapter, const AdapterFile& file);
  void remove(const Adapter& adapter) { labels_.erase(adapter.id); }

  // If LoRAs for each of the two experts are bound to both, this sends each to its own.
  void aim_pairs(std::vector<Binding>& bindings);
  std::vector<LabelledLora> of(const std::vector<Binding>& bindings) const;

 private:
  struct Entry {
    Label label;
    Experts keyed_for;
    bool is_aimed = false;
  };

  Families families_;
  std::map<uint64_t, Entry> labels_;
};

}  // namespace mutoscope
