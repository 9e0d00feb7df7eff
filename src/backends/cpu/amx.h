#pragma once

#include "backends/cpu/word_product.h"
#include "core/tensor.h"

// Matmuls on Intel's matrix units. Their eight registers are tiles of 16 rows by 64 bytes.
namespace mutoscope::amx {

constexpr int64_t kPanel = 32;      // columns
constexpr int64_t kStepBytes = 64;  // of a row's depth
constexpr int64_t kTileRows = 16;

// A Tiles shapes the calling thread's registers while it lives.
class Tiles {
 public:
  explicit Tiles(int64_t rows = kTileRows);
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;
  ~Tiles();
};

// The type is bf16 or i8. Such a matmul is short beside shaping the registers, so the caller holds whole Tiles.
void multiply_words(const WordProduct& product);

// c = a * b, or c += a * b: bf16 by bf16 into f32, or u8 by i8 into 32-bit integers. Rows of a [rows, depth] have room
// for whole steps, and the rest of the last is set to 0. Whole panels of c are written. b is padded with zeros, and
// lies as [panel, depth in words of 4 bytes, column, word].
void multiply(const Tensor& a, const std::byte* panels, const Tensor& c, bool accumulate);

// Multiplies bf16 or i8 in the registers alone, and returns the number of operations.
double spin_multipliers(DType type);

}  // namespace mutoscope::amx
