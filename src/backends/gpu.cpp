#include "backends/gpu.h"

namespace mutoscope {
namespace {

class AbsentGpu final : public GpuBackend {
 public:
  std::string device() const override { return "any GPU with this much memory free"; }
  bool multiplies(DType /*format*/) const override { return true; }
  int64_t available_bytes() const override { return 0; }
  bool computes() const override { return false; }

  Tensor allocate(Shape shape, DType dtype) override { return Tensor::placeholder(std::move(shape), dtype); }
  void copy(const Tensor& /*x*/, const Tensor& /*y*/) override {}
};

}  // namespace

// Beside a batch of heads, there is each head's order of its queries and its keys.
int64_t GpuBackend::sparse_scratch_bytes(const Tensor& q, const Tensor& k) const {
  return 2 * slice_bytes_ + (q.size(0) + k.size(0)) * q.size(1) * size_of(DType::i32);
}

// The frames are gathered side by side, with their channels in groups of 8, and the sums may be f32.
int64_t GpuBackend::convolution_scratch_bytes(const Tensor& frame, const Packed& filter) const {
  const int64_t pixels = (frame.size(0) + filter.shape[3]) * (frame.size(1) + filter.shape[4]);
  const int64_t gathered = filter.shape[2] * round_up(filter.shape[1], 8) * size_of(filter.dtype);
  return pixels * (gathered + round_up(filter.shape[0], 8) * size_of(DType::f32)) + slice_bytes_;
}

std::unique_ptr<Backend> create_absent_gpu() { return std::make_unique<AbsentGpu>(); }

}  // namespace mutoscope
