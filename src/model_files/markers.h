#pragma once

#include "formats/checkpoint.h"

namespace mutoscope::parts {

// Converters leave tensors that are only tags, such as "model_type.FLF2V-14B-720P". This removes them, and keeps
// what a `model_type` says as metadata.
Checkpoint without_markers(Checkpoint weights);

}  // namespace mutoscope::parts
