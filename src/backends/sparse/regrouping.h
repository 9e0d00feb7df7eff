#pragma once

#include "backends/sparse/kernel.h"

namespace mutoscope::sparse {

// The result is the covariance, f32 [dim, dim], of some thousands of evenly spaced `rows` of `x`.
Tensor covariance_of(const Kernel& kernel, const Tensor& x, Indexes rows);

// `regroup` permutes `rows` of `x` so that each run of kBlock holds alike ones. Keys are alike if the queries score
// them alike, and the reverse, so it takes the covariance of `x` and that of the other side.
void regroup(const Kernel& kernel, const Tensor& x, const Tensor& own_covariance, const Tensor& other_covariance,
             std::span<int32_t> rows);

}  // namespace mutoscope::sparse
