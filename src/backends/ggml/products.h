#pragma once

#include "backends/backend.h"
#include "backends/ggml/math.h"

// These are Backend's operations of the same names.
namespace mutoscope::ggml {

// The matrix is a PackedTensor or a BlockMatrix.
void linear(const Math& m, const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y);
// The filter is [out, taps, rows, columns, in].
void convolve(const Math& m, std::span<const Tensor> frames, const Tensor& filter, const Convolution& options,
              const Tensor& y);
void resample(const Math& m, const Tensor& x, const Resampling& options, const Tensor& y);

}  // namespace mutoscope::ggml
