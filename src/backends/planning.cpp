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

std::unique_ptr<Packed> PlanningBackend::adopt_matrix(const Tensor& matrix) {
  if (target_.place() == Place::host) return pack_matrix(matrix, matrix.dtype());
  return std::make_unique<PackedTensor>(matrix.shape(), matrix.dtype(), matrix);
}

std::unique_ptr<Packed> PlanningBackend::pack_eight_bit(const Tensor& matrix, DType format, DType dtype) {
  return std::make_unique<EightBitMatrix>(matrix.shape(), dtype, format,
                                          allocate({EightBitMatrix::bytes_for(matrix.shape())}, DType::u8));
}

std::unique_ptr<EightBitMatrix> PlanningBackend::pack_integers(std::span<const EncodedPart> parts, DType dtype) {
  const Shape shape = shape_of(parts);
  return std::make_unique<EightBitMatrix>(shape, dtype, DType::i8,
                                          allocate({EightBitMatrix::bytes_for(shape)}, DType::u8));
}

std::unique_ptr<Packed> PlanningBackend::pack_filter(const Tensor& host, DType dtype) {
  return std::make_unique<PackedTensor>(host.shape(), dtype, allocate(host.shape(), target_.held_filter_type(dtype)));
}

void PlanningBackend::linear(const Tensor& x, const Packed& /*matrix*/, const Epilogue& /*epilogue*/,
                             const Tensor& /*y*/) {
  peak_ = std::max(peak_, live_ + target_.scratch_bytes(x.size(0), x.size(1)));
}

// The planner's own allowance covers the host's attention.
void PlanningBackend::attention(const Tensor& q, const Tensor& k, const Tensor& /*v*/, const Softmax& /*softmax*/,
                                const Tensor& /*y*/) {
  if (place() == Place::device) peak_ = std::max(peak_, live_ + target_.scratch_bytes(q.size(0), k.size(0)));
}

// The density that an error allows is not known beforehand, so it counts as 1.
SparseTally PlanningBackend::sparse_attention(const Tensor& q, const Tensor& k, const Tensor& /*v*/,
                                              const Softmax& /*softmax*/, const Sparsity& sparsity,
                                              const Tensor& /*y*/) {
  peak_ = std::max(peak_, live_ + target_.sparse_scratch_bytes(q, k));
  return SparseTally::of_heads(q.size(1), sparsity.density);
}

// A back end holds some queries' scores for every key, as a linear layer holds some of its rows.
void PlanningBackend::attention_received(const Tensor& q, int64_t /*group*/, const Tensor& k, float /*scale*/,
                                         const Tensor& /*y*/) {
  peak_ = std::max(peak_, live_ + k.bytes() + target_.scratch_bytes(q.size(0), k.size(0)));
}

void PlanningBackend::convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& /*options*/,
                               const Tensor& /*y*/) {
  peak_ = std::max(peak_, live_ + target_.convolution_scratch_bytes(frames[0], filter));
}

}  // namespace mutoscope
