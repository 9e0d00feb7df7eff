#pragma once

#include <string>
#include <vector>

#include "adapters/adapter_file.h"

namespace mutoscope {

// A LayerLimit chooses a part of a LoRA. Binding, in include/mutoscope/adapter.h, explains the fields.
struct LayerLimit {
  bool is_none() const { return blocks.empty() && layers.empty(); }
  auto operator<=>(const LayerLimit&) const = default;

  std::vector<int64_t> blocks;
  std::vector<std::string> layers;
};

// The result is the LoRA as if its file had only the chosen layers. `transformer` is the one that it will change, or
// null if there is no model. A block that doesn't exist, or a word that matches nothing, throws an InputError.
AdapterFile limited(AdapterFile adapter, const LayerLimit& limit, const KnownNames& known,
                    const Checkpoint* transformer);

// The result lists the transformer's blocks that the LoRA changes, in order. `family` may be null.
std::vector<int64_t> blocks_changed_by(const AdapterFile& adapter, const TensorNames* family);
// The sorted `blocks` are written as a user would type them, such as "0-9,20".
std::string block_ranges(const std::vector<int64_t>& blocks);

}  // namespace mutoscope
