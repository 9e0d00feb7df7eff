#pragma once

#include "backends/backend.h"
#include "backends/sparse/kernel.h"

namespace mutoscope::sparse {

// This is Backend::sparse_attention on a kernel. No number of workers changes the result.
SparseTally attention(const Kernel& kernel, const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax,
                      const Sparsity& sparsity, const Tensor& y);

// The result is about the most memory that `attention` takes, with these queries and keys.
int64_t scratch_bytes(int workers, const Tensor& q, const Tensor& k);

}  // namespace mutoscope::sparse
