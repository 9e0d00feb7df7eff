#pragma once

#include "backends/cuda/kernels/vector.h"

// What a kernel knows about its operands when it is compiled. Asking at every access costs more instructions than the
// fastest GPUs have to spare, so the fused kernels are compiled once more for the layout that models use.
namespace mutoscope::cuda {

struct AnyLayout {
  static constexpr bool kMaySpill = true;

  MUTOSCOPE_INLINE static Row input(const Row& row) { return {row.data, row.step, row.dtype, false}; }
  MUTOSCOPE_INLINE static Row output(const Row& row) { return input(row); }
  MUTOSCOPE_INLINE static Row table(const Row& row) { return input(row); }
};

// Whole, aligned vectors, with a result in bf16, tables in f32, and the stage in shared memory.
template <DType kInput>
struct UsualLayout {
  static constexpr bool kMaySpill = false;

  MUTOSCOPE_INLINE static Row input(const Row& row) { return {row.data, kInput == DType::f32 ? 4 : 2, kInput, true}; }
  MUTOSCOPE_INLINE static Row output(const Row& row) { return {row.data, 2, DType::bf16, true}; }
  MUTOSCOPE_INLINE static Row table(const Row& row) { return {row.data, 4, DType::f32, true}; }
};

// Whether every row is aligned and of this type. An absent operand is.
inline bool is_usual(const Row& row, DType dtype) { return !row || (row.dtype == dtype && row.is_whole({0, kVector})); }

inline bool is_usual(const Rows& rows, DType dtype) {
  bool aligned = is_usual(rows.first, dtype);
  for (int axis = 0; axis < rows.axes; ++axis) aligned = aligned && rows.strides[axis] % sizeof(Words) == 0;
  return aligned;
}

}  // namespace mutoscope::cuda
