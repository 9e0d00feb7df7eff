#pragma once

#include "backends/ggml/math.h"
#include "core/encoded.h"

namespace mutoscope::ggml {

// It takes the steps of an EncodedPart. ggml decodes GGUF's types, and the other formats are decoded by arithmetic.
void dequantize(const Math& m, const EncodedPart& part, const Tensor& y);

}  // namespace mutoscope::ggml
