#pragma once

#include "backends/cpu/key_blocks.h"

namespace mutoscope::cpu {

// A BlockKernel computes attention in blocks of 64 queries by 64 keys, with no bias. Beyond a packed copy of a few
// heads' keys and values, it holds only a few blocks for each worker. No number of workers changes a bit of its
// results.
class BlockKernel final : public sparse::Kernel {
 public:
  BlockKernel(Workers workers, const BlockArithmetic& arithmetic, float scale)
      : workers_(std::move(workers)), arithmetic_(arithmetic), scale_(scale) {}

  // The tensors are as in Ops::attention.
  void attend_densely(const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& y) const;

  int workers() const override { return workers_.count(); }
  void share_out(int64_t tasks, const std::function<void(int64_t)>& body) const override;
  Tensor gather(const Tensor& x, sparse::Indexes rows) const override;
  void scatter(const Tensor& values, sparse::Indexes rows, const Tensor& y) const override;
  Tensor multiply(const Tensor& a, const Tensor& b) const override;
  std::unique_ptr<sparse::KeyBlocks> hold(const Tensor& k, const Tensor& v,
                                          const sparse::Blocks& blocks) const override;

 private:
  Workers workers_;
  BlockArithmetic arithmetic_;
  float scale_;
};

}  // namespace mutoscope::cpu
