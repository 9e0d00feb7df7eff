#pragma once

#include <memory>
#include <optional>
#include <string>

#include "core/encoded.h"
#include "formats/file.h"

namespace mutoscope {

struct Scales;

// A tensor as it lies in a file. It counts as a matrix, whose rows are its first axis.
struct StoredTensor {
  File file;
  Shape shape;  // of its values, however they are packed
  DType dtype;
  size_t offset;
  std::shared_ptr<const Scales> scales;  // optional

  // Whether what is stored is other than the values, one by one.
  bool is_encoded() const { return is_blocked(dtype) || scales; }
  // Whether it takes about a byte or less for each value.
  bool is_quantized() const { return mutoscope::is_quantized(dtype) || (scales && dtype == DType::i8); }
  // Whether its codes stand for int8 values, with one scale for each row.
  bool holds_integers() const;
  // "bf16", "Q4_K" or "int8_tensorwise ConvRot"
  std::string format_name() const;

  // Read-only, and perhaps unaligned. Nothing is read until the elements are touched. An encoded one is refused.
  Tensor view() const;
  // Of any tensor: the view, or else its values in f32.
  Tensor values() const;
  // Some of its rows, into f32 [rows, all the other elements].
  void decode_rows(int64_t first, const Tensor& rows) const;
  // A rectangle of it, whose codes are a view of the file. Its blocks must not straddle rows.
  EncodedPart part(Span rows, Span columns) const { return cut(rows, columns, true); }
  // The same in placeholders, which reads nothing.
  EncodedPart planned_part(Span rows, Span columns) const { return cut(rows, columns, false); }
  // Some of its rows, as a tensor of their own.
  StoredTensor slice(Span rows) const;
  // Whether it is a matrix of this shape, which its format has padded.
  bool is_padded_from(const Shape& wanted) const;

  // Of its codes alone.
  int64_t bytes() const;
  void finish_reading() const;

 private:
  EncodedPart cut(Span rows, Span columns, bool reads) const;
};

// What turns a tensor's codes into values, by the steps of EncodedPart.
struct Scales {
  std::string_view format;             // ComfyUI's name for it, if the layer has one
  std::optional<StoredTensor> weight;  // one number, or one for each row
  int64_t width = 0;                   // the codes in a row
  int64_t padding = 1;                 // the rows and the width were rounded up to multiples of this
  int64_t first_row = 0;               // where the tensor starts among the rows that have scales
  int64_t rotation = 1;

  std::optional<StoredTensor> groups;  // a scale for each `group` columns of each row
  int64_t group = 1;
  bool swizzled = false;  // those scales lie in the tiles of NVIDIA's tensor cores
  std::optional<StoredTensor> codebook;

  std::optional<StoredTensor> columns;  // one number for each, by which AWQ multiplies the layer's input
  // Some fp8 checkpoints divide a layer's input by one number for each column, and multiply the result by the first of
  // these.
  std::optional<StoredTensor> divisors;
  std::optional<StoredTensor> multiplier;
};

}  // namespace mutoscope
