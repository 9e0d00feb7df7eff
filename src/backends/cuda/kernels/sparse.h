#pragma once

#include "backends/cuda/kernels/block_attention.h"

// These kernels make sparse attention's choices, as backends/sparse does on the host. docs/attention.md has the method.
namespace mutoscope::cuda {

// As an unsigned integer, the result is in the order of the floats. Even NaN has a place.
MUTOSCOPE_INLINE uint32_t ascending_bits(float x) {
  const auto bits = same_bits<uint32_t>(x);
  return bits >> 31 != 0 ? ~bits : bits | 0x8000'0000;
}

// A thread has one run of a row's items, so that the threads' results are in the items' order.
struct Run {
  MUTOSCOPE_INLINE Run(int index, int runs, int items)
      : first(static_cast<int>(int64_t{items} * index / runs)),
        end(static_cast<int>(int64_t{items} * (index + 1) / runs)) {}
  MUTOSCOPE_INLINE Run(const Thread& thread, int items) : Run(thread.index, thread.count, items) {}

  int first;
  int end;
};

// Row i of y is `factor` times the mean of the rows at places i * length and on.
struct PoolKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      const int64_t head = thread.row / means;
      const auto mean = static_cast<int>(thread.row % means);
      const int size = length == 1 ? 1 : order.size(mean);
      thread.for_vectors(width, [&](Columns columns) {
        Vector sum = all(0);
        MUTOSCOPE_UNROLL
        for (int i = 0; i < size; ++i) sum = sum + x.at(head, order.row(head, mean * length + i)).load(columns);
        y.at(head, mean).store(columns, sum * all(factor / static_cast<float>(size)));
      });
    });
  }

  HeadRows x;
  HeadRows y;
  int width;
  RowOrder order;
  int length;  // This is 1 or kBlockRows.
  int means;   // A head has this many.
  float factor;
};

// y[head, place] is the squared distance of that place's row of x from row place / group of `from`, or else from zero.
struct DistanceKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      const int64_t head = thread.row / order.count;
      const auto place = static_cast<int>(thread.row % order.count);
      const Row own = x.at(head, order.row(head, place));
      float sum = 0;
      thread.for_vectors(width, [&](Columns columns) {
        const Vector apart = own.load(columns) - (from ? from.at(head, place / group).load(columns) : all(0));
        sum += sum_of(apart * apart);
      });
      y[thread.row] = sum;
    });
  }

  HeadRows x;
  RowOrder order;
  HeadRows from;
  int group;
  int width;
  float* y;
};

// Each of these has a row for each block of queries of each head, and a column for each block of keys.
struct Ranking {
  int query_blocks;
  int key_blocks;
  int fixed_blocks;  // These first blocks of keys don't compete.
  float* scores;
  int32_t* ranks;    // A rank is -1 if the block is exact at any density.
  int32_t* by_rank;  // This lists the competing blocks, best first.
};

// This ranks a row's scores, with a bitonic sort in the stage. Ties go by the block.
struct RankKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    const auto entries = [](const Thread& thread) { return reinterpret_cast<uint64_t*>(Stage(thread).values); };
    block.each([&](const Thread& thread) {
      const float* scores = ranking.scores + thread.row * ranking.key_blocks;
      for (int i = thread.index; i < padded; i += thread.count) {
        const int own = ranking.fixed_blocks + i;
        entries(thread)[i] = own < ranking.key_blocks ? uint64_t{~ascending_bits(scores[own])} << 32 | own : UINT64_MAX;
      }
    });
    for (int sorted = 2; sorted <= padded; sorted *= 2) {
      for (int distance = sorted / 2; distance > 0; distance /= 2) {
        block.each([&](const Thread& thread) {
          for (int pair = thread.index; pair < padded / 2; pair += thread.count) {
            const int i = 2 * pair - (pair & (distance - 1));
            const uint64_t low = entries(thread)[i];
            const uint64_t high = entries(thread)[i + distance];
            if ((low > high) != ((i & sorted) == 0)) continue;
            entries(thread)[i] = high;
            entries(thread)[i + distance] = low;
          }
        });
      }
    }
    block.each([&](const Thread& thread) {
      const int64_t start = thread.row * ranking.key_blocks;
      const int32_t* exact = always_exact + thread.row % ranking.query_blocks * 2;
      for (int i = thread.index; i < ranking.fixed_blocks; i += thread.count) ranking.ranks[start + i] = -1;
      for (int rank = thread.index; rank < ranking.key_blocks - ranking.fixed_blocks; rank += thread.count) {
        const auto own = static_cast<int32_t>(entries(thread)[rank]);
        ranking.by_rank[start + rank] = own;
        ranking.ranks[start + own] = exact[0] <= own && own < exact[1] ? -1 : rank;
      }
    });
  }

  Ranking ranking;
  int padded;                   // This is the number of competing blocks, up to a power of 2.
  const int32_t* always_exact;  // [query blocks, 2], the start and the end
};

// This lists a row's exact blocks, and turns its scores into the softmax over the pooled ones. kLanes threads share it.
struct ListKernel {
  struct Tally {
    int blocks;
    int keys;
    float largest;
    float total;
  };
  static constexpr int64_t kStageFloats = kLanes * sizeof(Tally) / sizeof(float);

  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    const auto tallies = [](const Thread& thread) { return reinterpret_cast<Tally*>(thread.stage); };
    block.each([&](const Thread& thread) {
      Tally tally{0, 0, -1e30F, 0};
      const Run run(thread, ranking.key_blocks);
      for (int own = run.first; own < run.end; ++own) {
        tally.blocks += is_exact(thread, own) ? 1 : 0;
        tally.keys += is_exact(thread, own) ? keys.size(own) : 0;
        if (copies(thread, own) > 0) tally.largest = fmaxf(tally.largest, score(thread, own));
      }
      for (int own = run.first; own < run.end; ++own) tally.total += weight(thread, own, tally.largest);
      tallies(thread)[thread.index] = tally;
    });
    block.each([&](const Thread& thread) {
      Tally whole{0, 0, -1e30F, 0};
      int listed = 0;
      for (int i = 0; i < kLanes; ++i) whole.largest = fmaxf(whole.largest, tallies(thread)[i].largest);
      for (int i = 0; i < kLanes; ++i) {
        const Tally& part = tallies(thread)[i];
        if (i == thread.index) listed = whole.blocks;
        whole.blocks += part.blocks;
        whole.keys += part.keys;
        whole.total += part.total * expf(part.largest - whole.largest);
      }
      const Run run(thread, ranking.key_blocks);
      for (int own = run.first; own < run.end; ++own) {
        if (is_exact(thread, own)) lists[thread.row * ranking.key_blocks + listed++] = own;
        score(thread, own) = whole.total == 0 ? 0 : weight(thread, own, whole.largest) / whole.total;
      }
      if (thread.index != 0) return;
      list_lengths[thread.row] = whole.blocks;
      exact_keys[thread.row] = static_cast<float>(whole.keys);
      log_totals[thread.row] = whole.largest + logf(whole.total);
    });
  }

  MUTOSCOPE_INLINE float& score(const Thread& thread, int own) const {
    return ranking.scores[thread.row * ranking.key_blocks + own];
  }
  MUTOSCOPE_INLINE bool is_exact(const Thread& thread, int own) const {
    return ranking.ranks[thread.row * ranking.key_blocks + own] < kept[thread.row / ranking.query_blocks];
  }
  // A pooled block counts as copies of its mean. A coarse branch takes every block once.
  MUTOSCOPE_INLINE int copies(const Thread& thread, int own) const {
    if (has_coarse_branch) return 1;
    return is_exact(thread, own) ? 0 : keys.size(own);
  }
  MUTOSCOPE_INLINE float weight(const Thread& thread, int own, float largest) const {
    const int count = copies(thread, own);
    return count == 0 ? 0 : static_cast<float>(count) * expf(score(thread, own) - largest);
  }

  Ranking ranking;
  RowOrder keys;
  const int32_t* kept;  // [heads]
  bool has_coarse_branch;
  int32_t* lists;
  // These three have one entry for each row.
  int32_t* list_lengths;
  float* exact_keys;
  float* log_totals;
};

// A row is a head, and each of its threads draws one query, as sparse::Sample does.
struct SampleKernel {
  static constexpr int kQueries = kMostThreads;
  static constexpr int64_t kStageFloats = sizeof(double) / sizeof(float) * 2 * kQueries;

  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      const Run run(thread, order.count);
      double sum = 0;
      for (int place = run.first; place < run.end; ++place) sum += cube(thread, place);
      sums(thread)[thread.index] = sum;
    });
    block.each([&](const Thread& thread) {
      const Run run(thread, order.count);
      const double per_cube = chance_per_cube(thread);
      sums(thread)[kQueries + thread.index] =
          run.end - run.first + (per_cube > 0 ? per_cube * sums(thread)[thread.index] : 0);
    });
    block.each([&](const Thread& thread) { draw(thread); });
  }

  // These are each run's cubes, and then each run's chances.
  MUTOSCOPE_INLINE static double* sums(const Thread& thread) { return reinterpret_cast<double*>(thread.stage); }

  MUTOSCOPE_INLINE double cube(const Thread& thread, int place) const {
    const double square = straying[thread.row * order.count + place];
    return square * square * square;
  }

  // The result is 0 if the distances say nothing.
  MUTOSCOPE_INLINE double chance_per_cube(const Thread& thread) const {
    double total = 0;
    for (int i = 0; i < kQueries; ++i) total += sums(thread)[i];
    return total > 1e-200 && total < 1e200 ? order.count / total : 0;
  }

  MUTOSCOPE_INLINE void draw(const Thread& thread) const {
    const double per_cube = chance_per_cube(thread);
    const auto chance = [&](int place) { return per_cube > 0 ? 1 + per_cube * cube(thread, place) : 1; };
    double ahead = (thread.index + 0.5) * (per_cube > 0 ? 2.0 : 1.0) * order.count / kQueries;
    int run = 0;
    while (run + 1 < kQueries && ahead >= sums(thread)[kQueries + run]) ahead -= sums(thread)[kQueries + run++];
    int place = Run(run, kQueries, order.count).first;
    while (place + 1 < order.count && ahead >= chance(place)) ahead -= chance(place++);
    const int64_t drawn = thread.row * kQueries + thread.index;
    rows[drawn] = order.row(thread.row, place);
    blocks[drawn] = place / kBlockRows;
    weights[drawn] = static_cast<float>(1 / chance(place));
  }

  const float* straying;  // [heads, queries], in the order of their places
  RowOrder order;
  // These three are [heads, kQueries].
  int32_t* rows;
  int32_t* blocks;
  float* weights;
};

// A row is a sampled query, and a thread has one vector of it. From the worst block to the best, it swaps the exact
// term of the softmax for the mean's, and notes the error at each rung.
struct LadderKernel {
  static constexpr int kQueries = SampleKernel::kQueries;

  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    const int vectors = (width + kVector - 1) / kVector;
    block.each([&](const Thread& thread) {
      thread.for_vectors(width, [&](Columns columns) {
        descend(thread, columns, thread.stage + int64_t{columns.first} / kVector * rungs);
      });
    });
    block.each([&](const Thread& thread) {
      for (int rung = thread.index; rung < rungs; rung += thread.count) {
        float sum = 0;
        for (int vector = 0; vector < vectors; ++vector) sum += thread.stage[vector * rungs + rung];
        squared_errors[thread.row * rungs + rung] = sum;
      }
    });
  }

  // The bounds keep sums finite and normal. A weight beyond them is all of the softmax, or none of it.
  MUTOSCOPE_INLINE static float bounded_exp(float x) { return expf(fminf(fmaxf(x, -40), 40)); }

  MUTOSCOPE_INLINE void descend(const Thread& thread, Columns columns, float* errors) const {
    const int64_t head = thread.row / kQueries;
    const auto query = static_cast<int>(thread.row % kQueries);
    const int64_t start = (head * ranking.query_blocks + query_blocks[thread.row]) * ranking.key_blocks;
    const float log_total = dense_log_totals[thread.row];
    const Vector exact = dense.at(head, query).load(columns);
    Vector sum = exact;
    float total = 1;
    int rank = ranking.key_blocks - ranking.fixed_blocks - 1;
    for (int rung = rungs - 1; rung >= 0; --rung) {
      for (; rank >= ladder[rung]; --rank) {
        const int own = ranking.by_rank[start + rank];
        if (ranking.ranks[start + own] < 0) continue;
        const int64_t single = int64_t{own} * kQueries + query;
        const float lost = bounded_exp(single_log_totals[head * ranking.key_blocks * kQueries + single] - log_total);
        const float gained = static_cast<float>(keys.size(own)) * bounded_exp(ranking.scores[start + own] - log_total);
        sum = sum + all(gained) * mean_values.at(head, own).load(columns) -
              all(lost) * singles.at(head, single).load(columns);
        total += gained - lost;
      }
      const Vector apart = sum * all(1 / total) - exact;
      errors[rung] = sum_of(apart * apart);
    }
  }

  Ranking ranking;
  RowOrder keys;
  int width;
  HeadRows mean_values;
  const int32_t* query_blocks;  // [heads, kQueries]
  HeadRows dense;
  const float* dense_log_totals;
  HeadRows singles;  // These are the results over each block of keys alone.
  const float* single_log_totals;
  const int32_t* ladder;
  int rungs;
  float* squared_errors;  // [heads, kQueries, rungs]
};

}  // namespace mutoscope::cuda
