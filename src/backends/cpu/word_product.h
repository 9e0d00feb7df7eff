#pragma once

#include <span>

#include "core/dtype.h"

namespace mutoscope {

// Every multiplying instruction takes words of 4 bytes, which hold one f32, two bf16 or four 8-bit integers. So one
// shape of matmul serves attention in all three types:
//
//     c [rows, kColumns] = a [rows, words] * b [words, kColumns]
//
// All three are contiguous and aligned to 64 bytes. With integers, a is signed, b is unsigned, and c gets 32-bit sums.
struct WordProduct {
  static constexpr int64_t kColumns = 64;
  static constexpr int64_t kRowUnit = 32;   // `rows` is a multiple of this.
  static constexpr int64_t kWordUnit = 16;  // `words` is a multiple of this.

  struct Left {
    const uint32_t* words;
    const uint32_t* next;  // A matrix of the same size, which is needed soon, is fetched from memory meanwhile.
  };

  DType type;
  // These matrices of a lie side by side, so b has `words` rows for each.
  std::span<const Left> a;
  int64_t rows;
  int64_t words;
  const uint32_t* b;
  float* c;
  bool accumulate = false;
};

}  // namespace mutoscope
