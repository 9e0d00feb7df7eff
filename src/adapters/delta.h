#pragma once

#include <string_view>

#include "backends/ops.h"

// LoRAs are worked on in f32 on the host. Only their matmuls go to the back end.
namespace mutoscope {

// A tensor as a matrix: the first axis gives the rows, and all the others the columns.
Shape matrix_shape(const Shape& shape);
inline Tensor as_matrix(const Tensor& tensor) { return tensor.reshape(matrix_shape(tensor.shape())); }
// A new f32 tensor.
Tensor scaled(const Tensor& tensor, float factor);

// rows * transpose(matrix), from the host to the host.
Tensor times(Ops& ops, const Tensor& rows, const Packed& matrix);

// up * down, or `down` alone if there is no `up`. Both are contiguous, and of any type.
struct Factors {
  Shape shape() const;
  int64_t rank() const { return up ? down.size(0) : 0; }
  // A new f32 matrix.
  Tensor product(Ops& ops) const;

  Tensor up;    // [out, rank, 1...]
  Tensor down;  // [rank, in, kernel...]
};

// One change to one tensor. docs/loras.md gives the arithmetic.
struct Delta {
  enum class Kind : uint8_t { low_rank, hadamard, kronecker, whole, replacement };
  // Why the file held the factors of the transpose.
  enum class Transposed : uint8_t { no, embedding, fan_in_fan_out };

  Shape shape() const;
  // "LoRA", "DoRA", "LoHa"...
  std::string_view kind_name() const;
  bool is_product() const { return kind != Kind::whole && kind != Kind::replacement; }
  // Whether it is scale * up * down and no more, so that it can go through a layout or run as a side branch.
  bool is_plain() const { return kind == Kind::low_rank && !magnitude && padded_shape.empty(); }
  bool depends_on_base() const { return magnitude || kind == Kind::replacement; }
  // A new f32 matrix, with the scale and without DoRA.
  Tensor dense(Ops& ops) const;

  Kind kind = Kind::low_rank;
  Factors first;
  Factors second;  // of LoHa and LoKr
  float scale = 1;
  Tensor magnitude;  // DoRA's, flat
  bool magnitude_by_rows = true;
  Shape padded_shape;  // to which the tensor first grows, if not empty
  // A LoCon's lora_mid and lora_down as they were read, for writing them out again. `first.down` is their product.
  Tensor core;
  Tensor down_before_core;
  Transposed transposed = Transposed::no;
};

}  // namespace mutoscope
