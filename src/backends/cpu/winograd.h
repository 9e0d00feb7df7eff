#pragma once

#include "backends/backend.h"
#include "backends/cpu/workers.h"

// Winograd's convolution in f32, which takes a quarter of the matmuls for a 3x3 kernel, and 36% for a 2x2 one.
namespace mutoscope::cpu::winograd {

// Whether a filter [out, in, taps, rows, columns] runs faster this way.
bool suits(const Shape& filter);
// The most that `convolve` allocates for such a frame, whatever the padding.
int64_t scratch_bytes(const Workers& workers, const Tensor& frame, const Shape& filter);

// The values are rounded to `dtype`, and kept as `held_type`.
std::unique_ptr<Packed> pack(const Workers& workers, const Tensor& host, DType dtype, DType held_type);
void convolve(const Workers& workers, std::span<const Tensor> frames, const Packed& filter, const Convolution& options,
              const Tensor& y);

}  // namespace mutoscope::cpu::winograd
