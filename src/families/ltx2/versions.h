#pragma once

#include <optional>
#include <string>

#include "model_files/labels.h"

// These functions tell apart the releases of LTX-2, whose tensors are nearly or wholly the same.
namespace mutoscope::ltx2 {

// The result is a version such as "2.5" if the weights are of a later release than 2.3, and is otherwise empty.
std::optional<Clue<std::string>> later_ltx_version(const Checkpoint& weights);
void refuse_later_ltx(const Checkpoint& weights);

// The result is true for the distilled transformer, false for the dev one, and empty if nothing tells which it is.
std::optional<Clue<bool>> is_distilled_ltx(const Checkpoint& weights);

}  // namespace mutoscope::ltx2
