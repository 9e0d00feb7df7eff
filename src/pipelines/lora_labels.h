#pragma once

#include <map>
#include <vector>

#include "mutoscope/adapter.h"
#include "mutoscope/error.h"
#include "pipelines/distillation.h"
#include "pipelines/labels.h"
#include "pipelines/recipe.h"

namespace mutoscope {

// A job is refused for a LoRA that it lacks or misuses, so the same job with other LoRAs may be right.
class LoraMismatch : public InputError {
 public:
  using InputError::InputError;
};

// A bound LoRA, and what its label says of it.
struct LabelledLora {
  bool reaches(Expert expert) const;
  double highest_strength() const;

  Binding binding;
  std::string name;
  std::optional<Clue<Expert>> expert;
  std::optional<Clue<Distillation>> distillation;
  bool is_aimed_by_label = false;  // it was bound to both experts, and goes to its own alone
};

// The labels of a pipeline's registered LoRAs.
class LoraLabels {
 public:
  void add(const Adapter& adapter, const std::string& path);
  void remove(const Adapter& adapter) { labels_.erase(adapter.id); }

  // If LoRAs for each of the two experts are bound to both, this sends each to its own.
  void aim_pairs(std::vector<Binding>& bindings);
  std::vector<LabelledLora> of(const std::vector<Binding>& bindings) const;

 private:
  struct Entry {
    Label label;
    bool is_aimed = false;
  };

  std::map<uint64_t, Entry> labels_;
};

}  // namespace mutoscope
