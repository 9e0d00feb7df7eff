#pragma once

#include "backends/backend.h"

namespace mutoscope {

// A GpuBackend has all that a plan asks of a GPU, and needs none to answer.
class GpuBackend : public Backend {
 public:
  // An operation works through its f32 sums or scores in slices of this size.
  static constexpr int64_t kSliceBytes = int64_t{256} << 20;

  explicit GpuBackend(int64_t slice_bytes = kSliceBytes) : slice_bytes_(slice_bytes) {}

  std::string name() const override { return "cuda"; }
  Place place() const override { return Place::device; }
  DType fastest_type() const override { return DType::bf16; }
  bool skips_blocks() const override { return true; }

  // That is a slice of scores and its weights, an 8-bit matmul's slice and its stages, or some heads' tiles.
  int64_t scratch_bytes(int64_t /*rows*/, int64_t /*width*/) const override { return 2 * slice_bytes_; }
  int64_t sparse_scratch_bytes(const Tensor& q, const Tensor& k) const override;
  int64_t convolution_scratch_bytes(const Tensor& frame, const Packed& filter) const override;

 private:
  int64_t slice_bytes_;
};

// The result stands in a plan for a GPU that this machine lacks. It has no memory, and can't compute.
std::unique_ptr<Backend> create_absent_gpu();

}  // namespace mutoscope
