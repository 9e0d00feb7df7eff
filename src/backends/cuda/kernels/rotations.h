#pragma once

#include "backends/cuda/kernels/norms.h"

// In both, x and y have a row for each head, and a thread's row is `heads` of those.
namespace mutoscope::cuda {

struct RmsRopeKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    using Layout = Block::Layout;
    block.each([&](const Thread& thread) {
      const Row first = Layout::input(x[thread.row * heads]);
      thread.for_heads(heads, dim, [&](int head, Columns columns) { head_of(first, head).prefetch(columns); });
      thread.for_heads(heads, dim, [&](int head, Columns columns) {
        const int start = head * dim;
        Layout::table(row_at(Stage(thread).values + start)).store(columns, head_of(first, head).load(columns));
      });
    });
    if (!sum_of_squares.first) {
      block.each([&](const Thread& thread) {
        sum_lanes(thread, heads * dim, Stage(thread).first_lanes,
                  [](float sum, float value) { return fmaf(value, value, sum); });
      });
    }
    block.each([&](const Thread& thread) { rotate<Layout>(thread); });
  }

  MUTOSCOPE_INLINE Row head_of(const Row& first, int head) const { return first.moved(head * head_stride); }

  template <typename Layout>
  MUTOSCOPE_INLINE void rotate(const Thread& thread) const {
    const Stage stage(thread);
    const float squares = sum_of_squares.first ? sum_of_squares[thread.row][0] : folded(stage.first_lanes);
    const Vector factor = all(inverse_rms(squares, summed_width, eps));
    const Row table = Layout::table(rope[thread.row]);  // cos and sin in turns
    const Row output = Layout::output(y[thread.row * heads]);
    const auto normalized = [&](int head, Columns columns) {
      const Columns across = columns.shifted(head * dim);
      return rounded(Layout::table(row_at(stage.values)).load(across) * factor * Layout::table(gain).load(across),
                     output.dtype);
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

  bool has_usual_layout() const {
    return dim % kVector == 0 && pairs % kVector == 0 && is_usual(x, DType::bf16) && is_usual(gain, DType::f32) &&
           is_usual(rope, DType::f32);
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
    Row cos;
    Row sin;
    int64_t cos_stride;  // in bytes
    int64_t sin_stride;
    uint32_t tokens_per_position;
    uint32_t positions;
    int first_column;  // that these heads use
  };

  static constexpr int64_t stage_floats(int64_t heads, int64_t half) {
    return 2 * ((heads * half + kVector - 1) / kVector * kVector);
  }

  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    using Layout = Block::Layout;
    const int pairs = heads * half;
    const int first_sine = (pairs + kVector - 1) / kVector * kVector;
    block.each([&](const Thread& thread) {
      const Row input = Layout::input(x[thread.row * heads]);
      thread.for_heads(heads, 2 * half,
                       [&](int head, Columns columns) { input.moved(head * head_stride).prefetch(columns); });
      const int first_slot = head_start * half - pad;  // of pair 0
      const uint32_t token = first_token + static_cast<uint32_t>(thread.row) % tokens;
      for (int table = 0; table < axes; ++table) {
        const Table& own = tables[table];
        const int64_t position = token / own.tokens_per_position % own.positions;
        const Row cos = Layout::table(own.cos.moved(position * own.cos_stride));
        const Row sin = Layout::table(own.sin.moved(position * own.sin_stride));
        const int step = thread.count * axes;
        int column = own.first_column + thread.index;
        for (int pair = column * axes + table - first_slot; pair < pairs; pair += kVector * step) {
          // All loads start before the first store waits.
          const auto gathered = [&](const Row& from) {
            return vector_of([&](int i) { return pair + i * step < pairs ? from[column + i * thread.count] : 0; });
          };
          const Vector cosines = gathered(cos);
          const Vector sines = gathered(sin);
          MUTOSCOPE_UNROLL
          for (int i = 0; i < kVector; ++i) {
            if (pair + i * step >= pairs) break;
            thread.stage[pair + i * step] = cosines[i];
            thread.stage[first_sine + pair + i * step] = sines[i];
          }
          column += kVector * thread.count;
        }
      }
    });
    block.each([&](const Thread& thread) {
      const Row input = Layout::input(x[thread.row * heads]);
      const Row output = Layout::output(y[thread.row * heads]);
      const DType product_type = Layout::table(tables[0].cos).dtype;
      thread.for_heads(heads, half, [&](int head, Columns columns) {
        const Row from = input.moved(head * head_stride);
        const Row to = output.moved(head * head_stride);
        const Vector x1 = from.load(columns);
        const Vector x2 = from.load(columns.shifted(half));
        const Vector cos = Layout::table(row_at(thread.stage)).load(columns.shifted(head * half));
        const Vector sin = Layout::table(row_at(thread.stage + first_sine)).load(columns.shifted(head * half));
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

  bool has_usual_layout() const {
    return half % kVector == 0 && is_usual(x, DType::bf16) && tables[0].cos.dtype == DType::f32;
  }

  Rows x;
  Rows y;
  int64_t head_stride;  // in bytes
  int heads;
  int half;  // of a head
  int pad;
  int head_start;
  uint32_t tokens;  // Each of the batch has this many.
  uint32_t first_token;
  bool pad_every_third_head;
  int axes;
  Table tables[3];  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace mutoscope::cuda
