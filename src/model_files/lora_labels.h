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

// A LoraMismatch refuses a job for a LoRA that it lacks or misuses, so the same job may be valid with other LoRAs.
class LoraMismatch : public InputError {
 public:
  using InputError::InputError;
};

// ComfyUI's templates give a distillation at least this strength. At lower strengths, people keep the model's own steps
// and guidance.
constexpr double kFullStrength = 0.5;

NetworkKind aim_of(Experts experts);

// An in-context LoRA's metadata says how many times smaller than the video its reference is. These are its words.
struct ReferenceFactors {
  std::string space;
  std::string time;
};

// A LabelledLora is a bound LoRA, together with what its label says about it.
struct LabelledLora {
  bool reaches(Expert one) const;
  double highest_strength() const;
  // The result is true if the LoRA is surely a distillation, and strong enough for its settings to apply.
  bool distils_in_full() const;
  // In a model with two experts, the LoRA may change only the expert that its label names.
  void refuse_if_misaimed() const;
  // The result reads like "NAME: is a LoRA for the high-noise expert".
  std::string claim() const;

  Binding binding;
  std::string name;
  std::optional<Clue<Expert>> expert;
  std::optional<Clue<Distillation>> distillation;
  bool is_aimed_by_label = false;  // The LoRA was bound to both experts, but goes only to the one in its label.
  Experts keyed_for = Experts::both;
  std::optional<ReferenceFactors> reference_factors;
};

// The result is true if the LoRA is meant to make the model a distilled one. A LoraMismatch is thrown if that is
// unclear and the request leaves the steps or the guidance at their defaults.
bool distils(const LabelledLora& lora, const Request& request);

// LoraLabels holds the labels of a pipeline's registered LoRAs.
class LoraLabels {
 public:
  explicit LoraLabels(Families families) : families_(families) {}

  void add(const Adapter& adapter, const AdapterFile& file);
  void remove(const Adapter& adapter) { labels_.erase(adapter.id); }

  // If the labels name both experts between them, each labelled LoRA that is bound to both goes only to its own.
  void aim_pairs(std::vector<Binding>& bindings);
  // A second stage has no reference, so each in-context LoRA that is bound to both stages goes only to the first.
  void stage_in_context(std::vector<Binding>& bindings) const;
  std::vector<LabelledLora> of(const std::vector<Binding>& bindings) const;

 private:
  struct Entry {
    Label label;
    Experts keyed_for;
    std::optional<ReferenceFactors> reference_factors;
    bool is_aimed = false;
  };

  Families families_;
  std::map<uint64_t, Entry> labels_;
};

}  // namespace mutoscope
