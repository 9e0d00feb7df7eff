#pragma once

#include "backends/cpu/simd/rounding.h"

// Matmuls of the rows that rounding.h makes. Rows of c, and the scales, have room for whole panels.
namespace mutoscope::simd {

// Whether multiply_integers uses the instructions of VNNI here.
bool reaches_vnni();
// i8 x [columns, depth in whole blocks] to panels, which take depth bytes for each column of a whole panel.
// With `swapped` sides, 128 is added to the weights in place of the activations.
void pack_integers(const Tensor& x, std::byte* panels, bool swapped);
// What the activations' 128 adds to the sum of each row of such an x.
void offsets_of(const Tensor& x, int32_t* offsets);
// Writes or adds the matmul's values to f32 c [rows, columns].
void multiply_integers(const Tensor& activations, const std::byte* panels, const ColumnScales& scales, const Tensor& c,
                       bool accumulate, bool swapped);
// The same from 32-bit `sums` that are already made, and may lie in c itself.
void scale_sums(const Tensor& activations, const Tensor& sums, const ColumnScales& scales, const Tensor& c,
                bool accumulate);
// Multiplies in the registers alone, and returns the number of operations.
double spin_integer_multipliers();

}  // namespace mutoscope::simd
