#pragma once

#include <array>
#include <span>

#include "core/tensor.h"

namespace mutoscope {

// A rectangle of a quantised weight, held as it is in its file. Every format is decoded by the same steps, in this
// order and in f32, and leaves out those that it doesn't need. All tensors are on the host, or all on one device.
struct EncodedPart {
  // 1. Each code becomes a number. The codes cover whole blocks, groups and rotations, and so may be more than the
  //    part's own columns.
  Tensor codes;  // u8 [rows, bytes]
  DType dtype;
  Tensor top_bits;  // u8 [rows, codes / 4], which make 6-bit codes of 4-bit ones
  Tensor levels;    // f32 [16] or [64]: the numbers that unsigned codes stand for

  // 2. Each `group` columns have a scale. A level times its scale is rounded to an int8.
  Tensor group_scales;  // u8 [rows, bytes]
  DType scale_type = DType::f32;
  int64_t group = 1;

  // 3. Each row has a factor.
  Tensor row_factors;  // f32 [rows]

  // 4. Each run of this many columns is rotated back.
  int64_t rotation = 1;

  // 5. The part's own columns start after this many, and each has a factor.
  int64_t skipped = 0;
  Tensor column_factors;  // f32 [columns]

  int64_t rows() const { return codes.size(0); }
  int64_t codes_in_a_row() const { return codes.size(1) / size_of(dtype) * block_length_of(dtype); }
  // Whether the first two steps give int8 values.
  bool is_integer() const { return dtype == DType::i8 || dtype == DType::i4 || levels; }
  // Whether it is whole blocks of a GGUF type that hold just these columns, and takes no later step.
  bool is_blocks(int64_t columns) const {
    return is_gguf_type(dtype) && codes_in_a_row() == columns && !group_scales && !row_factors && rotation == 1 &&
           !column_factors;
  }
  int64_t bytes() const;
  // Any except the codes may be absent.
  std::array<Tensor*, 6> tensors() {
    return {&codes, &top_bits, &levels, &group_scales, &row_factors, &column_factors};
  }
};

// ConvRot's rotation, without its factor of 1 / sqrt(group). The group is a power of 4 that divides the row.
void convrot(std::span<float> row, int64_t group);

// These take a part on the host, and fill all of `values` [codes in a row].
// Takes the first two steps.
void decode_codes(const EncodedPart& part, int64_t row, std::span<float> values);
// Takes all steps, and returns the part's own columns. A back end may have a faster way to rotate.
std::span<float> decode_row(const EncodedPart& part, int64_t row, int64_t columns, std::span<float> values,
                            decltype(&convrot) rotate = convrot);

}  // namespace mutoscope
