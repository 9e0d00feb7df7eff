#pragma once

#include "backends/activation.h"
#include "backends/ggml/math.h"

namespace mutoscope::ggml {

// x is one slice. The result is as accurate as `result_type` needs, and is x itself with no activation.
Tensor activated(const Math& m, const Tensor& x, Activation activation, DType result_type);

}  // namespace mutoscope::ggml
