#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "adapters/patching.h"
#include "adapters/tools.h"
#include "adapters/writer.h"

namespace mutoscope {

// All the changes to one tensor.
struct ChangeGroup {
  struct Term {
    Patch patch;
    float strength;
    const AdapterFile* adapter;
  };

  std::vector<Applied> applied() const;
  bool is_table() const;
  // With no delta yet.
  OutputLayer layer_in(Spelling spelling) const;

  OutputLayer layer;  // as an input has it
  // The tensor's name in each Spelling. They are empty unless the model or the family is known.
  std::array<std::string, 2> names;
  Shape shape;
  const StoredTensor* base = nullptr;  // null without a model
  std::vector<Term> terms;
  // For a part of a fused layer, this maps the group's rows to upstream's order. Otherwise it may be empty.
  RowMap upstream_rows;
  std::vector<RowSource> base_rows;  // They stand in for `base` once a fused layer has been regrouped.
};

// LoRAs' changes, by the tensor that they land on. The LoRAs and the model must outlive it.
struct Gathered {
  // Two experts share their groups, unless a key names one of them or `by_expert` is set.
  static Gathered of(const std::vector<WeightedAdapter>& adapters, const std::optional<BaseModel>& model,
                     bool by_expert, const ToolOptions& options);

  // In the result, the fused layers are cut and ordered as files in this spelling have them.
  Gathered regrouped(Spelling spelling) const;
  // The one that most of the LoRA's paths have.
  Spelling spelling_of(const AdapterFile& adapter) const;

  std::map<std::pair<NetworkKind, std::string>, ChangeGroup> groups;
  const TensorNames* family = nullptr;
  std::string warning;  // for when the output has been written
};

std::vector<const AdapterFile*> adapters_in(const std::vector<WeightedAdapter>& adapters);

}  // namespace mutoscope
