#pragma once

#include <optional>
#include <string>

#include "adapters/adapter_file.h"
#include "model_files/family.h"
#include "model_files/labels.h"

namespace mutoscope {

// A LoraTarget says which model a LoRA is for, as far as its header and its name tell.
struct LoraTarget {
  static LoraTarget of(const AdapterFile& adapter, Families families);

  // The result is the title and then the expert, as in "..., high-noise expert by its name".
  std::string text() const;

  std::string title;
  std::optional<Clue<Expert>> expert;
  bool has_both_experts = false;
};

}  // namespace mutoscope
