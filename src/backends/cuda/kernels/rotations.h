#pragma once

#include "backends/cuda/kernels/norms.h"

// In both, x and y have a row for each head, and a thread's row is `heads` of those.
namespace mutoscope::cuda {

struct RmsRopeKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      const Row first = x[thread.row * heads];
      thread.for_heads(heads, dim, [&](int head, Columns columns) { head_of(first, head).prefetch(columns); });
      thread.for_heads(heads, dim, [&](int head, Columns columns) {
        row_at(Stage(thread).values + head * dim).store(columns, head_of(first, head).load(columns));
      });
    });
    if (!sum_of_squares.first) {
      block.each([&](const Thread& thread) {
        sum_lanes(thread, heads * dim, Stage(thread).first_lanes,
                  [](float sum, float value) { return fmaf(value, value, sum); });
      });
    }
    block.each([&](const Thread& thread) { rotate(thread); });
  }

  MUTOSCOPE_INLINE Row head_of(const Row& first, int head) const { return first.moved(head * head_stride); }

  MUTOSCOPE_INLINE void rotate(const Thread& thread) const {
    const Stage stage(thread);
    const float squares = sum_of_squares.first ? sum_of_squares[thread.row][0] : folded(stage.first_lanes);
    const Vector factor = all(inverse_rms(squares, summed_width, eps));
    const Row table = rope[thread.row];  // cos and sin in turns
    const Row output = y[thread.row * heads];
    const auto normalized = [&](int head, Columns columns) {
      const Columns across = columns.shifted(head * dim);
      return rounded(row_at(stage.values).load(across) * factor * gain.load(across), output.dtype);
    };

    if (interleaved) {
      thread.for_heads(heads, 2 * pairs, [&](int head, Columns columns) {
        const Vector n = normalized(head, columns);
        const Vector turn = table.load(columns);
        head_of(output, head).store(columns, vector_of([&](int i) {
                                      const int even = i / 2 * 2;
                                      return i == even ? fmaf(turn[even], n[even], -turn[even + 1] * n[even + 1])
                                                       : fmaf(turn[even + 1], n[even], turn[even] * n[even + 1]);
                                    }));
      });
    } else {
      thread.for_heads(heads, pairs, [&](int head, Columns columns) {
        const Vector y1 = normalized(head, columns);
        const Vector y2 = normalized(head, columns.shifted(pairs));
        const Vector low = table.load(columns_from(2 * columns.first, 2 * pairs));
        const Vector high = columns.count > 4 ? table.load(columns_from(2 * columns.first + kVector, 2 * pairs)) : low;
        const Vector cos = vector_of([&](int i) { return i < 4 ? low[i % 4 * 2] : high[i % 4 * 2]; });
        const Vector sin = vector_of([&](int i) { return i < 4 ? low[i % 4 * 2 + 1] : high[i % 4 * 2 + 1]; });
        const Row row = head_of(output, head);
        row.store(columns, vector_of([&](int i) { return fmaf(cos[i], y1[i], -sin[i] * y2[i]); }));
        row.store(columns.shifted(pairs), vector_of([&](int i) { return fmaf(sin[i], y1[i], cos[i] * y2[i]); }));
      });
    }
    thread.for_heads(heads, dim - 2 * pairs, [&](int head, Columns columns) {
      head_of(output, head).store(columns.shifted(2 * pairs), normalized(head, columns.shifted(2 * pairs)));
    });
  }

  Rows x;
  Rows y;
  int64_t head_stride;  // in bytes
  int heads;            // that are normalised together
  int dim;
  int pairs;
  bool interleaved;
  float eps;
  Row gain;
  Rows rope;
  Rows sum_of_squares;
  int64_t summed_width;
};

// Neighbouring pairs use different tables, so a token's cosines and sines are first gathered in its stage, in the order
// of its pairs, by loads that are contiguous within each table.
struct SplitRopeKernel {
  struct Table {
    Rows cos;  // a row for each token
    Rows sin;
  };

  static constexpr int64_t stage_floats(int64_t heads, int64_t half) {
    return 2 * ((heads * half + kVector - 1) / kVector * kVector);
  }

  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    const int pairs = heads * half;
    const int sines = (pairs + kVector - 1) / kVector * kVector;
    block.each([&](const Thread& thread) {
      const Row input = x[thread.row * heads];
      thread.for_heads(heads, 2 * half,
                       [&](int head, Columns columns) { input.moved(head * head_stride).prefetch(columns); });
      const int first_slot = head_start * half - pad;  // of pair 0
      for (int table = 0; table < axes; ++table) {
        const Row cos = tables[table].cos[thread.row];
        const Row sin = tables[table].sin[thread.row];
        const int first_column = first_slot > table ? (first_slot - table + axes - 1) / axes : 0;
        int pair = (first_column + thread.index) * axes + table - first_slot;
        for (int column = first_column + thread.index; pair < pairs; column += thread.count) {
          thread.stage[pair] = cos[column];
          thread.stage[sines + pair] = sin[column];
          pair += thread.count * axes;
        }
      }
    });
    block.each([&](const Thread& thread) {
      const Row input = x[thread.row * heads];
      const Row output = y[thread.row * heads];
      const DType product_type = tables[0].cos.first.dtype;
      thread.for_heads(heads, half, [&](int head, Columns columns) {
        const Row from = input.moved(head * head_stride);
        const Row to = output.moved(head * head_stride);
        const Vector x1 = from.load(columns);
        const Vector x2 = from.load(columns.shifted(half));
        const Vector cos = row_at(thread.stage).load(columns.shifted(head * half));
        const Vector sin = row_at(thread.stage + sines).load(columns.shifted(head * half));
        const Vector y1 = rounded(x1 * cos, product_type) - x2 * sin;
        const Vector y2 = rounded(x2 * cos, product_type) + x1 * sin;
        const int kept = unrotated(head_start + head) - columns.first;
        to.store(columns, vector_of([&](int i) { return i < kept ? x1[i] : y1[i]; }));
        to.store(columns.shifted(half), vector_of([&](int i) { return i < kept ? x2[i] : y2[i]; }));
      });
    });
  }

  // How many of a head's first pairs are left as they are. It may be negative.
  MUTOSCOPE_INLINE int unrotated(int head) const {
    return pad_every_third_head && head % 3 == 0 ? pad : pad - head * half;
  }

  Rows x;
  Rows y;
  int64_t head_stride;  // in bytes
  int heads;
  int half;  // of a head
  int pad;
  int head_start;
  bool pad_every_third_head;
  int axes;
  Table tables[3];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace mutoscope::cuda
