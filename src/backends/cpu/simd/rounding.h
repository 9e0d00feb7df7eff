#pragma once

#include <span>

#include "core/tensor.h"

// The rounding to int8 around a product, by the contract of backends/eight_bit.h.
namespace mutoscope::simd {

// x [rows, depth] to u8 y [rows, padded depth + 4]: each row's values plus 128, and then its f32 scale.
void round_activations(const Tensor& x, const Tensor& y);

// What turns each column of a product's integer sums into values.
struct ColumnScales {
  float* factors;
  int32_t* offsets;  // what the activations' 128 adds to the sum
};

// x [columns, depth] to i8 y [columns, padded depth].
void round_weights(const Tensor& x, const Tensor& y, const ColumnScales& scales);

}  // namespace mutoscope::simd
