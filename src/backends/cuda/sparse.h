#pragma once

#include "backends/cuda/attention.h"
#include "backends/cuda/transfers.h"
#include "backends/sparse/choice.h"

// Block-sparse attention runs on the device from end to end. The host sees only the sample's errors.
namespace mutoscope::cuda {

struct SparseTools {
  Device& device;
  const Kernels& kernels;
  const Products& products;
  const Attention& attention;
  Transfers& transfers;
};

// This is Backend::sparse_attention.
SparseTally sparse_attention(const SparseTools& tools, const Tensor& q, const Tensor& k, const Tensor& v,
                             const Softmax& softmax, const Sparsity& sparsity, const Tensor& y);

// `x` and `other` are [rows, heads, width]: the queries and the keys, or the reverse. The result orders the rows of `x`
// after the first `fixed_blocks` blocks so that each block holds alike ones. It is i32 [heads, the places of all
// blocks].
Tensor regrouped(const SparseTools& tools, const Tensor& x, const Tensor& other, int64_t fixed_blocks);

}  // namespace mutoscope::cuda
