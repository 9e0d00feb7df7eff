#pragma once

#include <optional>
#include <string>

#include "model_files/labels.h"

// Tells apart the releases of LTX-2, whose tensors are nearly or wholly the same.
namespace mutoscope::ltx2 {

// Such as "2.5", if these weights are of a later release than 2.3.
std::optional<Clue<std::string>> later_ltx_version(const Checkpoint& weights);
void refuse_later_ltx(const Checkpoint& weights);

// Whether a transformer is the distilled one or the dev one. Nothing may say.
std::optional<Clue<bool>> is_distilled_ltx(const Checkpoint& weights);

}  // namespace mutoscope::ltx2
