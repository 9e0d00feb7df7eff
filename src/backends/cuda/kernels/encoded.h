#pragma once

#include "backends/cuda/kernels/eight_bit.h"

// Weights as their files hold them. core/encoded.h gives the steps, and docs/kernels.md the roundings.
namespace mutoscope::cuda {

// Rotates a row that lies in the stage. `at(thread, column)` gives a value's address.
template <typename Block, typename At>
MUTOSCOPE_INLINE void convrot(const Block& block, int width, int group, const At& at) {
  for (int distance = 1; distance < group; distance *= 4) {
    block.each([&](const Thread& thread) {
      for (int item = thread.index; item < width / 4; item += thread.count) {
        const int first = 4 * item - 3 * (item & (distance - 1));
        quantized::convrot_butterfly(*at(thread, first), *at(thread, first + distance),
                                     *at(thread, first + 2 * distance), *at(thread, first + 3 * distance));
      }
    });
  }
}

// The first two steps.
struct Codes {
  MUTOSCOPE_INLINE static const uint8_t* bytes_of(const Rows& rows, int64_t row) {
    return rows.first ? reinterpret_cast<const uint8_t*>(rows[row].data) : nullptr;
  }

  // Channels past the count are 0.
  MUTOSCOPE_INLINE Vector load(int64_t row, Columns columns) const {
    const uint8_t* own = bytes_of(codes, row);
    const uint8_t* tops = bytes_of(top_bits, row);
    const uint8_t* scales = bytes_of(group_scales, row);
    return vector_of([&](int i) {
      if (i >= columns.count) return 0.0F;
      const int at = columns.first + i;
      const quantized::Block block{own + int64_t{at >> length_bits} * block_bytes};
      float value = levels ? levels[quantized::level_index(own, tops, at)]
                           : quantized::element(dtype, block, at & ((1 << length_bits) - 1));
      if (scales != nullptr) value *= quantized::group_scale(scale_type, scales, at / group);
      return levels ? quantized::nearest_int8(value) : value;
    });
  }

  Rows codes;
  DType dtype;
  int length_bits;  // a block has 2 to this power elements
  int block_bytes;
  Rows top_bits;
  Row levels;
  Rows group_scales;
  DType scale_type;
  int group;
};

// Only a rotated row goes through the stage.
struct DequantizeKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    const bool rotates = rotation > 1;
    const auto staged = [](const Thread& thread, int column) { return Stage(thread).values + column; };
    const auto write = [&](const Thread& thread, Columns columns, const Vector& value) {
      y[thread.row].store(columns, column_factors ? value * column_factors.load(columns) : value);
    };
    block.each([&](const Thread& thread) {
      const Vector factor = all(row_factors.first ? row_factors[thread.row][0] : 1);
      thread.for_vectors(rotates ? covered : width, [&](Columns columns) {
        const Vector value = codes.load(thread.row, columns.shifted(rotates ? 0 : skipped)) * factor;
        rotates ? row_at(staged(thread, 0)).store(columns, value) : write(thread, columns, value);
      });
    });
    if (!rotates) return;
    convrot(block, covered, rotation, staged);
    block.each([&](const Thread& thread) {
      thread.for_vectors(
          width, [&](Columns columns) { write(thread, columns, row_at(staged(thread, skipped)).load(columns)); });
    });
  }

  Codes codes;
  Rows y;
  int width;
  int covered;  // the codes in a row
  int rotation;
  int skipped;
  Rows row_factors;
  Row column_factors;
};

// Writes a part's int8 values, and zeros after them.
struct IntegersKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      thread.for_vectors(depth, [&](Columns columns) {
        const Vector values = codes.load(thread.row, columns_from(columns.first, width));
        *reinterpret_cast<uint64_t*>(y[thread.row].address(columns.first)) = nearest_bytes(values, DType::i8);
      });
    });
  }

  Codes codes;
  Rows y;  // i8, and aligned
  int width;
  int depth;  // the width in whole blocks
};

// Rounds tokens for such integers. Only the rotation differs from `round`'s.
struct RoundForStoredKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      const Row input = round.x[thread.row];
      thread.prefetch(input, round.width);
      thread.for_vectors(round.depth, [&](Columns columns) {
        RoundKernel::whole(RoundKernel::staged(thread, columns.first))
            .store({}, input.load(columns_from(columns.first, round.width)));
      });
    });
    convrot(block, round.width, rotation,
            [](const Thread& thread, int column) { return RoundKernel::staged(thread, column); });
    block.each([&](const Thread& thread) {
      float bound = 0;
      thread.for_vectors(round.depth, [&](Columns columns) {
        bound = larger(bound, largest(RoundKernel::whole(RoundKernel::staged(thread, columns.first)).load({})));
      });
      if (thread.index < round.depth / kVector) round.bounds(thread)[thread.index] = bound;
      round.cover_pairs(thread);
    });
    block.each([&](const Thread& thread) { round.gather_bounds(thread); });
    block.each([&](const Thread& thread) { round.write(thread); });
  }

  RoundKernel round;
  int rotation;
};

}  // namespace mutoscope::cuda
