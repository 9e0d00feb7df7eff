#pragma once

#include "backends/cuda/kernels/norms.h"

// Our own attention takes blocks of queries through lists of blocks of keys. This file says what it computes, and has
// the plain kernel. ../tensor_cores has the fast ones.
namespace mutoscope::cuda {

constexpr int kBlockRows = 64;

// This is a tensor [heads, rows, width].
struct HeadRows {
  MUTOSCOPE_INLINE explicit operator bool() const { return static_cast<bool>(first); }
  MUTOSCOPE_INLINE Row at(int64_t head, int64_t row) const {
    return first.moved(head * head_stride + row * row_stride);
  }

  Row first;
  int64_t head_stride;  // in bytes
  int64_t row_stride;
};

// A RowOrder cuts each head's rows into blocks. A block that is not full ends in places whose row is -1.
struct RowOrder {
  MUTOSCOPE_INLINE int row(int64_t head, int place) const {
    if (place >= blocks * kBlockRows) return -1;
    if (rows != nullptr) return rows[head * head_stride + place];
    return place < count ? place : -1;
  }

  MUTOSCOPE_INLINE int size(int block) const {
    if (sizes != nullptr) return sizes[block];
    return count - block * kBlockRows < kBlockRows ? count - block * kBlockRows : kBlockRows;
  }

  int count;  // of rows
  int blocks;
  // Without these the blocks are consecutive rows.
  const int32_t* rows;   // [heads, blocks * kBlockRows]
  int64_t head_stride;   // in elements
  const int32_t* sizes;  // [blocks]
};

// A KeyList has the blocks of keys that one block of queries sees.
struct KeyList {
  MUTOSCOPE_INLINE int operator[](int index) const { return blocks != nullptr ? blocks[index] : first + index; }

  int count;
  int first;
  const int32_t* blocks;  // Without these, the blocks are consecutive.
};

struct BlockAttention {
  // A part attends over one block of keys if `keys_apart` is set, and otherwise there is only one part.
  MUTOSCOPE_INLINE int parts() const { return keys_apart ? keys.blocks : 1; }

  MUTOSCOPE_INLINE KeyList list_for(int64_t head, int query_block, int part) const {
    if (keys_apart) return {1, part};
    if (lists == nullptr) return {keys.blocks, 0};
    const int64_t index = head * queries.blocks + query_block;
    return {list_lengths[index], 0, lists + index * keys.blocks};
  }

  // `exact` is some channels of the result over the listed keys, and `log_total` is the log of its denominator.
  MUTOSCOPE_INLINE void write(int64_t head, int place, int part, Columns columns, Vector exact, float log_total) const {
    const int row = queries.row(head, place);
    if (row < 0 || columns.count <= 0) return;
    const int block = place / kBlockRows;
    if (gate) {
      exact = exact + gate.at(head, row).load(columns) * pooled.at(head, block).load(columns);
    } else if (pooled) {
      const float share = 1 / (1 + expf(log_total - pooled_log_totals[head * queries.blocks + block]));
      exact = exact + all(share) * (pooled.at(head, block).load(columns) - exact);
    }
    const int64_t result_row = int64_t{part} * queries.count + row;
    y.at(head, result_row).store(columns, exact);
    if (log_totals != nullptr && columns.first == 0)
      log_totals[head * parts() * queries.count + result_row] = log_total;
  }

  HeadRows q;
  HeadRows k;
  HeadRows v;
  HeadRows y;  // Each part has a row for each query.
  int heads;
  int width;
  float scale;
  RowOrder queries;
  RowOrder keys;

  // All that follows is optional.
  const float* key_bias;        // [keys], which is added after scaling
  HeadRows key_centre;          // [heads, 1, width], which is taken off every key
  const int32_t* lists;         // [heads, query blocks, key blocks]
  const int32_t* list_lengths;  // [heads, query blocks]
  bool keys_apart;
  float* log_totals;  // [heads, y's rows]
  // `pooled` is the result over the keys that are not listed, and joins the softmax. With a gate it is added instead.
  HeadRows pooled;                 // [heads, query blocks, width]
  const float* pooled_log_totals;  // [heads, query blocks]
  HeadRows gate;                   // It is shaped as q.
};

MUTOSCOPE_INLINE float sum_of(const Vector& x) {
  return ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
}

// A row is one query of one part of one head, and is alone in its block. The sums are f32 throughout.
struct PlainAttentionKernel {
  static constexpr int64_t stage_floats(int64_t width) { return Stage::floats_for(kBlockRows + width + kVector); }

  struct Query {
    int64_t head;
    int part;
    int place;
    int row;
    KeyList list;
  };

  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    const Query query = query_of(block.first_row());
    if (query.row < 0) return;
    // A running softmax has its largest score and its denominator. Each turn reads one pair and writes the other.
    block.each([&](const Thread& thread) {
      thread.for_vectors(job.width, [&](Columns columns) { sums(thread).store(columns, all(0)); });
      if (thread.index != 0) return;
      running(thread, 0)[0] = -1e30F;
      running(thread, 0)[1] = 0;
    });
    for (int turn = 0; turn < query.list.count; ++turn) {
      block.each([&](const Thread& thread) { score(thread, query, query.list[turn]); });
      block.each([&](const Thread& thread) { add_values(thread, query, turn); });
    }
    block.each([&](const Thread& thread) {
      const float* softmax = running(thread, query.list.count);
      thread.for_vectors(job.width, [&](Columns columns) {
        job.write(query.head, query.place, query.part, columns, sums(thread).load(columns) * all(1 / softmax[1]),
                  softmax[0] + logf(softmax[1]));
      });
    });
  }

  MUTOSCOPE_INLINE Query query_of(int64_t index) const {
    const int places = job.queries.blocks * kBlockRows;
    const auto place = static_cast<int>(index % places);
    const auto part = static_cast<int>(index / places % job.parts());
    const int64_t head = index / places / job.parts();
    return {head, part, place, job.queries.row(head, place), job.list_for(head, place / kBlockRows, part)};
  }

  MUTOSCOPE_INLINE static float* running(const Thread& thread, int turn) {
    return turn % 2 == 0 ? Stage(thread).first_lanes : Stage(thread).second_lanes;
  }
  MUTOSCOPE_INLINE static Row sums(const Thread& thread) { return row_at(Stage(thread).values + kBlockRows); }

  MUTOSCOPE_INLINE void score(const Thread& thread, const Query& query, int key_block) const {
    const Row own = job.q.at(query.head, query.row);
    for (int i = thread.index; i < job.keys.size(key_block); i += thread.count) {
      const int key = job.keys.row(query.head, key_block * kBlockRows + i);
      float sum = 0;
      Thread{0, 0, 1}.for_vectors(job.width, [&](Columns columns) {
        const Vector centre = job.key_centre ? job.key_centre.at(query.head, 0).load(columns) : all(0);
        sum += sum_of(own.load(columns) * (job.k.at(query.head, key).load(columns) - centre));
      });
      Stage(thread).values[i] = sum * job.scale + (job.key_bias != nullptr ? job.key_bias[key] : 0);
    }
  }

  MUTOSCOPE_INLINE void add_values(const Thread& thread, const Query& query, int turn) const {
    const int key_block = query.list[turn];
    const int size = job.keys.size(key_block);
    const float* scores = Stage(thread).values;
    const float* before = running(thread, turn);
    thread.for_vectors(job.width, [&](Columns columns) {
      float largest = before[0];
      for (int i = 0; i < size; ++i) largest = fmaxf(largest, scores[i]);
      float total = 0;
      Vector sum = all(0);
      for (int i = 0; i < size; ++i) {
        const float weight = expf(scores[i] - largest);
        const int key = job.keys.row(query.head, key_block * kBlockRows + i);
        sum = sum + all(weight) * job.v.at(query.head, key).load(columns);
        total += weight;
      }
      const float kept = expf(before[0] - largest);
      sums(thread).store(columns, sums(thread).load(columns) * all(kept) + sum);
      if (columns.first != 0) return;
      running(thread, turn + 1)[0] = largest;
      running(thread, turn + 1)[1] = before[1] * kept + total;
    });
  }

  BlockAttention job;
};

}  // namespace mutoscope::cuda
