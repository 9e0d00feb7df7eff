#pragma once

#include "adapters/tensor_names.h"

namespace mutoscope::h3 {

const TensorNames& tensor_names();

}  // namespace mutoscope::h3
