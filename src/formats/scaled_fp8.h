#pragma once

#include "formats/checkpoint.h"

namespace mutoscope {

// Moves the scales that lie beside fp8 weights into those weights, and drops the tensors that only mark such a file or
// serve to round its activations.
void fold_scales(Checkpoint& checkpoint);

}  // namespace mutoscope
