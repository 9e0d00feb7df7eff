#include "backends/planning.h"

#include <algorithm>
#include <utility>

namespace mutoscope {

int64_t PlanningBackend::take_peak_bytes() { return std::exchange(peak_, live_); }

Tensor PlanningBackend::allocate(Shape shape, DType dtype) {
  const int64_t bytes = element_count(shape) * size_of(dtype);
  live_ += bytes;
  peak_ = std::max(peak_, live_);
  return {{nullptr, [this, bytes](std::byte*) { live_ -= bytes; }}, std::move(shape), dtype};
}

std::unique_ptr<Packed> PlanningBackend::pack_matrix(const Tensor& host, DType dtype) {
  return std::make_unique<PackedTensor>(host.shape(), dtype, allocate(host.shape(), dtype));
}

}  // namespace mutoscope
