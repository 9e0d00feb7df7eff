#pragma once

#include "backends/cuda/blas.h"
#include "backends/cuda/dnn.h"
#include "backends/cuda/kernels.h"

namespace mutoscope::cuda {

// Linear layers, attention and convolutions. Each tries a library's fused form, and otherwise builds the result from
// plain matmuls and our kernels.
class Products {
 public:
  Products(Device& device, const Kernels& kernels, const Limits& limits, Refusals& refusals)
      : device_(device), kernels_(kernels), limits_(limits), blas_(device, refusals), dnn_(device, limits, refusals) {}

  // Without a bias, an activation or scales, and never refused.
  void multiply(const Product& product) const;
  // With its rows not yet rounded into it.
  std::unique_ptr<EightBitMatrix> empty_eight_bit(const Shape& shape, DType format, DType dtype) const;
  // Matrices are PackedTensors, though the layer's own may be an EightBitMatrix.
  void linear(const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y) const;
  void attention(const Tensor& q, const Tensor& k, const Tensor& v, const Softmax& softmax, const Tensor& y);
  void attention_received(const Tensor& q, int64_t group, const Tensor& k, float scale, const Tensor& y) const;
  // [out, in, taps, rows, columns] to what `convolve` takes.
  Tensor pack_filter(const Tensor& filter) const;
  void convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options, const Tensor& y);
  int64_t convolution_scratch_bytes(const Tensor& frame, const Packed& filter) const;

 private:
  void eight_bit_linear(const Tensor& x, const EightBitMatrix& matrix, const Epilogue& epilogue, const Tensor& y) const;
  // In f32. Of no matmuls it is absent.
  Tensor sum_of(std::span<const Product> parts) const;
  bool try_fused_linear(const std::vector<Product>& parts, const Epilogue& epilogue, const Tensor& y) const;
  bool try_fused_attention(const Tensor& q, const Tensor& k, const Tensor& v, float scale, const Tensor& y);
  Tensor convolve_by_products(const Tensor& x, const Tensor& filter) const;
  // With rows that start on 16 bytes, as tensor cores need.
  Tensor aligned_rows(Shape shape, DType dtype) const;

  Device& device_;
  const Kernels& kernels_;
  Limits limits_;
  Blas blas_;
  Dnn dnn_;
};

}  // namespace mutoscope::cuda
