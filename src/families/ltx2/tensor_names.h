#pragma once

#include "adapters/tensor_names.h"

namespace mutoscope::ltx2 {

// This one table of names serves both single-file checkpoints and LoRAs.
const TensorNames& tensor_names();

}  // namespace mutoscope::ltx2
