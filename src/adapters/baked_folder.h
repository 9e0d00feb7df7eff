#pragma once

#include "adapters/baker.h"
#include "adapters/tools.h"

namespace mutoscope {

// By the index of their source in the model.
using Bakers = std::map<size_t, Baker>;

// Writes a copy of the model's folder, `top`, with the baked weights in place of its own. A note names whatever else is
// left out.
void write_baked_folder(Ops& ops, const BaseModel& model, const Folder& top, const Bakers& bakers,
                        const ToolOptions& options);

}  // namespace mutoscope
