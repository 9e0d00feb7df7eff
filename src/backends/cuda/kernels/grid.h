#pragma once

#include "backends/cuda/kernels/layouts.h"

// A kernel is a struct of arguments whose call takes a block. `block.each(phase)` runs a phase on all of the block's
// threads and then waits for them. Phases share nothing but the stage, so the tests can run threads one after another.
namespace mutoscope::cuda {

constexpr int kMostThreads = 256;  // in a block

// One of the `count` threads that share a row.
struct Thread {
  template <typename Body>
  MUTOSCOPE_INLINE void for_vectors(int width, const Body& body) const {
    for (int first = index * kVector; first < width; first += count * kVector) body(columns_from(first, width));
  }

  // A load waits for its data before the next starts, so a thread first asks for all that it will read.
  MUTOSCOPE_INLINE void prefetch(const Row& values, int width) const {
    if (values) for_vectors(width, [&](Columns columns) { values.prefetch(columns); });
  }

  // As `for_vectors`, over each of several heads.
  template <typename Body>
  MUTOSCOPE_INLINE void for_heads(int heads, int width, const Body& body) const {
    const int vectors = (width + kVector - 1) / kVector;
    for (int item = index; item < heads * vectors; item += count) {
      body(item / vectors, columns_from(item % vectors * kVector, width));
    }
  }

  int64_t row;
  int index;
  int count;
  float* stage;  // memory of the row's own
};

// A block is `threads_per_row` by `rows_per_block` threads. Blocks take turns at the rows.
struct Grid {
  struct Position {
    int64_t block;
    int column_block;
    int x;
    int y;
  };

  // `first_row` is the block's in this turn.
  template <typename Layout>
  MUTOSCOPE_INLINE Thread thread(const Position& at, int64_t first_row, float* shared) const {
    float* stages =
        !Layout::kMaySpill || spilled == nullptr ? shared : spilled + at.block * rows_per_block * stage_floats;
    return {first_row + at.y, at.column_block * threads_per_row + at.x, column_blocks * threads_per_row,
            stages + at.y * stage_floats};
  }

  int64_t shared_bytes() const {
    return spilled == nullptr ? rows_per_block * stage_floats * int64_t{sizeof(float)} : 0;
  }

  int64_t rows;
  int threads_per_row;
  int rows_per_block;
  int64_t blocks;
  int column_blocks;  // that share a row; 1 if there is a stage
  int64_t stage_floats;
  float* spilled;       // holds the stages of rows too wide for shared memory
  bool may_specialise;  // See layouts.h.
};

}  // namespace mutoscope::cuda
