#pragma once

#include "adapters/delta.h"

namespace mutoscope {

// The best approximation of some rank, in f32, with the singular values shared evenly between the factors.
struct Truncation {
  Factors factors;
  // Sums of squares: of the matrix, and of what was dropped.
  double total = 0;
  double lost = 0;
};

// By a QR of each f32 factor and the SVD of a small core. The product is never formed.
Truncation truncate_product(const Ops& ops, const Factors& factors, int64_t most_rank);
// `matrix` is contiguous f32.
Truncation truncate_matrix(Ops& ops, const Tensor& matrix, int64_t most_rank);

}  // namespace mutoscope
