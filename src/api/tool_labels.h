#pragma once

#include "adapters/tools.h"

// The LoRA tools read files' labels as `generate` does, and keep those of what they write true.
namespace mutoscope {

// Sends LoRAs to the experts that they are for, and refuses one that would change the other. A transformer that takes
// in a distillation will say so.
ToolResult bake_labelled(Ops& ops, BaseModel model, std::vector<WeightedAdapter> adapters, const ToolOptions& options);

// Sets aside the titles that would be false of the merged file. It will say if it took in a distillation.
std::vector<WeightedAdapter> relabelled_for_merging(std::vector<WeightedAdapter> adapters);

}  // namespace mutoscope
