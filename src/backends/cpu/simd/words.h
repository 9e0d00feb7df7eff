#pragma once

#include "backends/cpu/word_product.h"

namespace mutoscope::simd {

// bf16 needs AVX-512's instruction for it, and vectors that reach it.
void multiply_words(const WordProduct& product);
bool reaches_pairs();
// Without VNNI two products are summed in 16 bits, so either b stays within this value, or a bounds its pairs' sums.
int largest_unsigned_byte();

// From [rows, columns] to [columns, rows], both contiguous. Elements have 1, 2 or 4 bytes, and both sizes are multiples
// of 16.
void transpose(const void* from, int64_t rows, int64_t columns, int64_t element_bytes, void* to);

}  // namespace mutoscope::simd
