#pragma once

#include "core/tensor.h"

// Matmuls with AVX-512's bf16 instruction, which adds the products of a pair of channels to each lane.
namespace mutoscope::pairs {

constexpr int64_t kPanel = 64;      // columns
constexpr int64_t kDepthUnit = 32;  // a panel's depth is a multiple of it

bool is_supported();

// c = a * b, or c += a * b: bf16 by bf16 into f32. A row of a [rows, depth] has room for a whole last pair, the rest of
// which is set to 0. Whole panels of c are written. b is padded with zeros, and lies as [panel, depth / 2, column, 2].
void multiply(const Tensor& a, const std::byte* panels, const Tensor& c, bool accumulate);

// Does about this many operations in the registers alone, and returns their number.
double spin_multipliers(double flops);

}  // namespace mutoscope::pairs
