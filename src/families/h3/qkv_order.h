#pragma once

#include <string>

#include "formats/checkpoint.h"

namespace mutoscope::h3 {

// This is Family::settle_qkv_order. The first of these that tells the order wins:
// 1. `chosen`, unless it is "auto";
// 2. the metadata of a file that `lora bake` wrote;
// 3. the weights' own statistics;
// 4. upstream's config.json beside the weights, which means "heads".
// Otherwise the rows are taken as stacked, as ComfyUI's and GGUF files have them.
std::string settle_qkv_order(Checkpoint& transformer, std::string_view chosen);

}  // namespace mutoscope::h3
