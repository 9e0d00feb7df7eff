#pragma once

#include <cuda_fp8.h>

#include "backends/cuda/kernels/norms.h"
#include "backends/eight_bit.h"

// What comes before and after a matmul in 8 bits. docs/kernels.md gives the contract.
namespace mutoscope::cuda {

static_assert(eight_bit::kBlock == int64_t{kVector} * kVector, "a block is rotated as a square of vectors");

// At distances 1, 2 and 4.
MUTOSCOPE_INLINE Vector butterflies(const Vector& x) {
  const auto step = [](const Vector& v, int distance) {
    return vector_of([&](int i) { return (i & distance) == 0 ? v[i] + v[i ^ distance] : v[i ^ distance] - v[i]; });
  };
  return step(step(step(x, 1), 2), 4);
}

// Of their magnitudes. Compared as integers, NaN is the largest of all.
MUTOSCOPE_INLINE float larger(float a, float b) {
  const auto first = same_bits<uint32_t>(fabsf(a));
  const auto second = same_bits<uint32_t>(fabsf(b));
  return same_bits<float>(first > second ? first : second);
}

MUTOSCOPE_INLINE float largest(const Vector& x) {
  return larger(larger(larger(x[0], x[1]), larger(x[2], x[3])), larger(larger(x[4], x[5]), larger(x[6], x[7])));
}

// The nearest values of the format, ties to even. All are within its range.
MUTOSCOPE_INLINE uint64_t nearest_bytes(const Vector& x, DType format) {
  uint64_t bytes = 0;
  if (format == DType::i8) {
    // The sum has no bits left for a fraction, and ends in the integer's own.
    MUTOSCOPE_UNROLL
    for (int i = 0; i < kVector; ++i) bytes |= uint64_t{same_bits<uint32_t>(x[i] + 0x1.8p23F) & 0xff} << 8 * i;
  } else {
    MUTOSCOPE_UNROLL
    for (int i = 0; i < kVector; i += 2) {
      bytes |= uint64_t{__nv_cvt_float2_to_fp8x2({x[i], x[i + 1]}, __NV_SATFINITE, __NV_E4M3)} << 8 * i;
    }
  }
  return bytes;
}

// Rotates, bounds and rounds each row. Its stage holds the rotated row and then each thread's bound, so memory is read
// once.
struct RoundKernel {
  static constexpr int64_t stage_floats(int64_t depth) {
    return Stage::floats_for(depth + (depth / kVector < kMostThreads ? depth / kVector : kMostThreads));
  }

  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    using Layout = Block::Layout;
    block.each([&](const Thread& thread) {
      const Row input = Layout::input(x[thread.row]);
      thread.prefetch(input, width);
      thread.for_vectors(depth, [&](Columns columns) {
        const Vector v = input.load(columns_from(columns.first, width));
        const auto flips = static_cast<uint32_t>(eight_bit::kFlips >> columns.first % eight_bit::kBlock);
        whole(staged(thread, columns.first)).store({}, butterflies(vector_of([&](int i) {
                                                     return (flips >> i & 1) != 0 ? -v[i] : v[i];
                                                   })));
      });
    });
    block.each([&](const Thread& thread) { rotate_across_vectors(thread); });
    if (covers_pairs) block.each([&](const Thread& thread) { cover_pairs(thread); });
    block.each([&](const Thread& thread) { gather_bounds(thread); });
    block.each([&](const Thread& thread) { write(thread); });
  }

  MUTOSCOPE_INLINE static Row whole(float* values) { return UsualLayout<DType::f32>::table(row_at(values)); }

  // The vector that starts at this column. Four blocks in a row keep theirs in different orders, or a warp that reads
  // across them would wait on the same banks of shared memory.
  MUTOSCOPE_INLINE static float* staged(const Thread& thread, int column) {
    return Stage(thread).values + (column ^ (column >> 6 & 3) * kVector);
  }

  MUTOSCOPE_INLINE float* bounds(const Thread& thread) const { return Stage(thread).values + depth; }

  // Distances 8, 16 and 32: a thread takes the same channel of each of a block's vectors.
  MUTOSCOPE_INLINE void rotate_across_vectors(const Thread& thread) const {
    float bound = 0;
    for (int item = thread.index; item < depth / kVector; item += thread.count) {
      const int channel = item % kVector;
      const auto at = [&](int i) { return staged(thread, (item - channel + i) * kVector) + channel; };
      const Vector v = butterflies(vector_of([&](int i) { return *at(i); }));
      MUTOSCOPE_UNROLL
      for (int i = 0; i < kVector; ++i) *at(i) = v[i];
      bound = larger(bound, largest(v));
    }
    if (thread.index < depth / kVector) bounds(thread)[thread.index] = bound;
  }

  MUTOSCOPE_INLINE void cover_pairs(const Thread& thread) const {
    thread.for_vectors(depth, [&](Columns columns) {
      const Vector v = whole(staged(thread, columns.first)).load({});
      float& bound = bounds(thread)[thread.index];
      bound = larger(bound, largest(vector_of([&](int i) { return v[i] + v[i ^ 1]; })));
    });
  }

  MUTOSCOPE_INLINE void gather_bounds(const Thread& thread) const {
    const int count = thread.count < depth / kVector ? thread.count : depth / kVector;
    for (int lane = thread.index; lane < kLanes; lane += thread.count) {
      float bound = eight_bit::kLeastBound;
      for (int i = lane; i < count; i += kLanes) bound = larger(bound, bounds(thread)[i]);
      Stage(thread).first_lanes[lane] = bound;
    }
  }

  MUTOSCOPE_INLINE void write(const Thread& thread) const {
    float bound = 0;
    MUTOSCOPE_UNROLL
    for (int lane = 0; lane < kLanes; lane += kVector) {
      bound = larger(bound, largest(whole(Stage(thread).first_lanes + lane).load({})));
    }
    if (thread.index == 0) scales[thread.row] = bound / bound_per_scale;
    const Vector factor = all(limit / bound);
    const Row output = y[thread.row];
    thread.for_vectors(depth, [&](Columns columns) {
      const uint64_t bytes = nearest_bytes(whole(staged(thread, columns.first)).load({}) * factor, output.dtype);
      *reinterpret_cast<uint64_t*>(output.address(columns.first)) = bound < INFINITY ? bytes : 0;
    });
  }

  bool has_usual_layout() const { return width == depth && is_usual(x, DType::bf16); }

  Rows x;
  Rows y;  // in the format, and aligned
  float* scales;
  int width;
  int depth;  // the width in whole blocks
  bool covers_pairs;
  float limit;  // the format's largest value
  float bound_per_scale;
};

// Scales an 8-bit matmul's sums, and goes on as `rest` does, whose x holds the side branches' sums, if any.
struct ScaledCombineKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    using Padded = UsualLayout<DType::f32>;
    block.each([&](const Thread& thread) {
      const Row own = Padded::table(sums[thread.row]);
      const float row_scale = row_scales[thread.row];
      thread.prefetch(own, rest.width);
      rest.combine(thread, [&](Columns columns, const Vector& branches) {
        Vector sum = own.load(columns);
        if (sums.first.dtype == DType::i32) {
          sum = vector_of([&](int i) { return static_cast<float>(same_bits<int32_t>(sum[i])); });
        }
        return sum * Padded::table(column_scales).load(columns) * all(row_scale) + branches;
      });
    });
  }

  Rows sums;  // i32 or f32. These and the columns' scales are aligned, and padded to whole vectors
  Row column_scales;
  const float* row_scales;
  CombineKernel rest;
};

}  // namespace mutoscope::cuda
