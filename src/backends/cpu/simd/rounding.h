#pragma once

#include <span>

#include "core/tensor.h"

// The rounding to int8 around a matmul, by the contract of backends/eight_bit.h.
namespace mutoscope::simd {

// x [rows, depth] to u8 y [rows, padded depth + 4]: each row's values plus 128, and then its f32 scale.
void round_activations(const Tensor& x, const Tensor& y);

// The same for a file's own integers, with their rotation. With `swapped` sides the values have no 128 added, and the
// scale is followed by what the weights' 128 adds to a sum, in 32 bits.
void round_for_stored(const Tensor& x, int64_t rotation, const Tensor& y, bool swapped);
// As in core/encoded.h, with the same bits.
void convrot(std::span<float> row, int64_t group);

// What turns each column of a matmul's integer sums into values.
struct ColumnScales {
  float* factors;
  int32_t* offsets;  // what the activations' 128 adds to the sum
};

// x [columns, depth] to i8 y [columns, padded depth].
void round_weights(const Tensor& x, const Tensor& y, const ColumnScales& scales);

}  // namespace mutoscope::simd
