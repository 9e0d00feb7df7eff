#pragma once

#include "formats/checkpoint.h"

namespace mutoscope::parts {

// Converters leave tensors that are only tags, such as "model_type.FLF2V-14B-720P". The result omits them, and keeps
// the value of a `model_type` tag as metadata.
Checkpoint without_markers(Checkpoint weights);

}  // namespace mutoscope::parts
