#pragma once

#include "backends/ggml/math.h"

// ggml's matmuls run on f16, even for f32 tensors, and so overflow beyond 65,504 and lose what is under 0.00006. So
// each row is first divided by its length, and the f32 sums are multiplied back. No value of any size can then
// overflow.
namespace mutoscope::ggml {

// It stands for (high + low) * scale.
struct Operand {
  Tensor high;   // f16 [..., rows, depth]
  Tensor low;    // This is what rounding left over. Only an f32 matmul has it, which so keeps 22 bits.
  Tensor scale;  // f32, broadcast to [..., rows, 1], or absent for a tensor that was f16 already
};

// The result is [..., 1]. A row over its scale has a length of 4096, so even a sum of 32 of its values fits in f16.
// ggml holds such sums when it rounds a row to 8 bits.
Tensor scale_for(const Math& m, const Tensor& sum_of_squares);

// x is [..., rows, depth], and `type` is that of the matmul.
Operand operand_of(const Math& m, const Tensor& x, DType type);
// The same with one scale for all of a slice, whose elements can then be gathered into other rows.
Operand operand_with_one_scale(const Math& m, const Tensor& x, DType type);

// The result is x times the transpose of the matrix, as f32 [..., x's rows, the matrix's rows].
Tensor product(const Math& m, const Operand& x, const Operand& matrix);

}  // namespace mutoscope::ggml
