#pragma once

#include <cublasLt.h>

#include "backends/activation.h"
#include "backends/cuda/paths.h"
#include "backends/cuda/runtime.h"

namespace mutoscope::cuda {

// y = activation(x * transpose(matrix) + addend + bias) for each of a batch, summed in f32, or for int8 in i32.
struct Product {
  Tensor x;       // [batch, rows, depth]
  Tensor matrix;  // [batch, columns, depth], of x's type; either of its last two axes may be the contiguous one
  Tensor y;       // [batch, rows, columns], of the sums' type or of x's; for fp8, of any compute type
  Tensor addend;  // optional, as y is; may be y itself
  Tensor bias;    // optional, [columns] of `bias_type_of`, aligned to 16 bytes
  Activation activation = Activation::none;
  // Optional, where Blas `applies_scales`: f32 [columns] and [rows], by which the sums are multiplied first.
  Tensor column_scales;
  Tensor row_scales;
};

constexpr DType sum_type_of(DType operands) { return operands == DType::i8 ? DType::i32 : DType::f32; }

inline DType bias_type_of(const Product& product) {
  return product.x.dtype() == DType::f8_e4m3 && product.y.dtype() == DType::f32 ? DType::bf16 : product.y.dtype();
}

// A matmul in cuBLASLt's terms. Its matrices are column-major, so it computes transpose(y) = matrix * transpose(x).
struct Matmul {
  // Whether those terms can express it.
  static bool can_describe(const Product& product);
  Matmul(const Product& product, size_t workspace_bytes);

  cublasLtMatmulDescOpaque_t operation;
  cublasLtMatrixLayoutOpaque_t a, b, c, d;
  cublasLtMatmulPreferenceOpaque_t preference;
};

class Blas {
 public:
  // What NVIDIA advises from Hopper on.
  static constexpr int64_t kWorkspaceBytes = int64_t{32} << 20;

  Blas(Device& device, Paths& paths);
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  bool applies_scales(DType format) const { return format == DType::f8_e4m3 && has_outer_vectors_; }
  // Whether cuBLASLt is worth asking, and is trusted with it.
  bool may_take(const Product& product) const;
  // False if cuBLASLt has no kernel for it. Nothing is written then.
  bool multiply(const Product& product) const;

 private:
  Paths& paths_;
  const Stream& stream_;
  bool has_outer_vectors_;
  Tensor workspace_;
  cublasLtHandle_t handle_ = nullptr;
};

}  // namespace mutoscope::cuda
