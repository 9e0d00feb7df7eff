#pragma once

#include "backends/cuda/blas.h"
#include "backends/cuda/dnn.h"
#include "backends/cuda/kernels.h"

namespace mutoscope::cuda {

// Linear layers and convolutions. Each tries a library's fused form, and otherwise builds the result from
// plain matmuls and our kernels.
class Products {
 public:
  Products(Device& device, const Kernels& kernels, Dnn& dnn, const Limits& limits, Paths& paths)
      : device_(device), kernels_(kernels), dnn_(dnn), limits_(limits), paths_(paths), blas_(device, paths) {}

  // The product is of compute types, with no bias, activation or scales. What cuBLASLt can't take is widened to f32,
  // and then goes to a kernel of ours, unless it is large.
  void multiply(const Product& product) const;
  // Both are contiguous, [1, rows, depth] in 8 bits. The result is [1, x's rows, the matrix's rows], in i32 or f32.
  Tensor eight_bit_sums(const Tensor& x, const Tensor& matrix) const;
  // The result's rows start on 16 bytes, as tensor cores need.
  Tensor aligned_rows(Shape shape, DType dtype) const;
  // With its rows not yet rounded into it.
  std::unique_ptr<EightBitMatrix> empty_eight_bit(const Shape& shape, DType format, DType dtype) const;
  // Matrices are PackedTensors, though the layer's own may be an EightBitMatrix.
  void linear(const Tensor& x, const Packed& matrix, const Epilogue& epilogue, const Tensor& y) const;
  // [out, in, taps, rows, columns] to what `convolve` takes.
  Tensor pack_filter(const Tensor& filter) const;
  void convolve(std::span<const Tensor> frames, const Packed& filter, const Convolution& options, const Tensor& y);

 private:
  void eight_bit_linear(const Tensor& x, const EightBitMatrix& matrix, const Epilogue& epilogue, const Tensor& y) const;
  // In f32. Of no matmuls it is absent.
  Tensor sum_of(std::span<const Product> parts) const;
  // The epilogue is one that cuBLASLt can fuse. Nothing is lost if the result is false.
  bool try_fused_linear(const std::vector<Product>& parts, const Epilogue& epilogue, const Tensor& y) const;
  Tensor convolve_by_products(const Tensor& x, const Tensor& filter) const;

  Device& device_;
  const Kernels& kernels_;
  Dnn& dnn_;
  Limits limits_;
  const Paths& paths_;
  Blas blas_;
};

}  // namespace mutoscope::cuda
