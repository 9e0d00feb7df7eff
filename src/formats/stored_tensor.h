#pragma once

#include <memory>
#include <optional>

#include "core/tensor.h"
#include "formats/file.h"

namespace mutoscope {

struct Scales;

// A tensor as it lies in a file. It counts as a matrix, whose rows are its first axis.
struct StoredTensor {
  File file;
  Shape shape;
  DType dtype;
  size_t offset;
  std::shared_ptr<const Scales> scales;  // optional

  // Whether what is stored is other than the values, one by one.
  bool is_encoded() const { return is_blocked(dtype) || scales; }
  // Read-only, and perhaps unaligned. Nothing is read until the elements are touched. An encoded one is refused.
  Tensor view() const;
  // Of any tensor: the view, or else its values in f32.
  Tensor values() const;
  // Some of its rows, into f32 [rows, all the other elements].
  void decode_rows(int64_t first, const Tensor& rows) const;
  // f32 [rows] and [columns], whose product multiplies each stored value. Either may be absent.
  std::pair<Tensor, Tensor> factors() const;

  int64_t bytes() const { return element_count(shape) / block_length_of(dtype) * size_of(dtype); }
  void drop_pages() const { file.drop_pages(offset, bytes()); }
};

struct Scales {
  StoredTensor weight;  // one number, or one for each row
  // MAGI-1 divides a layer's input by one number for each column, and multiplies the result by the first of these.
  std::optional<StoredTensor> divisors;
  std::optional<StoredTensor> multiplier;
};

}  // namespace mutoscope
