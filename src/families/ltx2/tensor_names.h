#pragma once

#include "adapters/tensor_names.h"

namespace mutoscope::ltx2 {

// The one table of names, for loading single files and for LoRAs.
const TensorNames& tensor_names();

}  // namespace mutoscope::ltx2
