#pragma once

#include "adapters/tools.h"

// The LoRA tools read files' labels as `generate` does, and keep the labels of the files that they write accurate.
namespace mutoscope {

// Each LoRA is baked into the expert that it is for, and one that would change the other expert is refused. If a
// transformer takes in a distillation LoRA, its metadata say so.
ToolResult bake_labelled(Ops& ops, BaseModel model, std::vector<WeightedAdapter> adapters, const ToolOptions& options);

// Titles that would be false of the merged file move to "merged." keys. If the file takes in a distillation LoRA, its
// metadata say so.
std::vector<WeightedAdapter> relabelled_for_merging(std::vector<WeightedAdapter> adapters);

}  // namespace mutoscope
