#pragma once

#include "backends/cpu/workers.h"
#include "backends/sparse/kernel.h"

namespace mutoscope::cpu {

// This says how attention's two matmuls are done.
struct BlockArithmetic {
  DType type;  // The type is f32, bf16 or i8.
  bool uses_amx = false;
};

// `to` gets those rows of `x` [rows, dim], and has contiguous rows that are at least as long.
void gather_rows(const Tensor& x, sparse::Indexes rows, const Tensor& to);

// The result holds `k` and `v` [keys, dim] as the left sides of attention's matmuls, whose right sides are 64 queries
// wide. Its softmax has this scale.
std::unique_ptr<sparse::KeyBlocks> hold_key_blocks(const Workers& workers, const BlockArithmetic& arithmetic,
                                                   float scale, const Tensor& k, const Tensor& v,
                                                   const sparse::Blocks& blocks);

}  // namespace mutoscope::cpu
