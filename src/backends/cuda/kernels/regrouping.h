#pragma once

#include "backends/cuda/kernels/sparse.h"

// These three kernels take one level of the tree that regroups rows: they halve each node along its main direction.
namespace mutoscope::cuda {

constexpr int kFeatures = 64;

// A node is a run of places, of which the first `half` are to get its lower rows.
struct Node {
  int32_t first;
  int32_t count;
  int32_t half;
};

struct Level {
  MUTOSCOPE_INLINE Row features_at(int64_t head, int place) const {
    return UsualLayout<DType::bf16>::input(features.at(head, rows[head * places + place]));
  }
  MUTOSCOPE_INLINE float* direction(int64_t head, int node) const {
    return directions + (head * count + node) * kPitch;
  }

  // A direction is followed by the position of its node's mean.
  static constexpr int kPitch = kFeatures + kVector;

  HeadRows features;  // bf16 [heads, rows, kFeatures]
  const Node* nodes;
  int count;  // of nodes
  int places;
  const int32_t* rows;  // [heads, places]
  float* directions;    // [heads, nodes, kPitch]
  uint16_t* positions;  // [heads, places], as the upper half of their `ascending_bits`
};

// A row is a node of a head. A cut needs only a rough direction, so a few members and a few rounds of the power method
// find it. kFeatures threads share the row, and each has one member and one feature.
struct DirectionKernel {
  static constexpr int kSamplePitch = kFeatures + 1;  // The 1 starts each member on another bank of shared memory.
  static constexpr int64_t kStageFloats = int64_t{kSamplePitch + 3} * kFeatures;

  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    constexpr int kRounds = 8;
    block.each([&](const Thread& thread) {
      const Node node = level.nodes[thread.row % level.count];
      const Row member = level.features_at(thread.row / level.count, node.first + Run(thread, node.count).first);
      Thread{0, 0, 1}.for_vectors(kFeatures, [&](Columns columns) {
        row_at(&sample(thread, thread.index, 0)).store(columns, member.load(columns));
      });
    });
    block.each([&](const Thread& thread) {
      const float mean = summed([&](int member) { return sample(thread, member, thread.index); }) / kFeatures;
      for (int member = 0; member < kFeatures; ++member) sample(thread, member, thread.index) -= mean;
      means(thread)[thread.index] = mean;
      direction(thread)[thread.index] = sample(thread, 0, thread.index);
    });
    for (int round = 0; round < kRounds; ++round) {
      block.each([&](const Thread& thread) {
        along(thread)[thread.index] =
            summed([&](int i) { return sample(thread, thread.index, i) * direction(thread)[i]; });
      });
      block.each([&](const Thread& thread) {
        const float length = sqrtf(summed([&](int member) { return along(thread)[member] * along(thread)[member]; }));
        direction(thread)[thread.index] =
            summed([&](int member) { return sample(thread, member, thread.index) * along(thread)[member]; }) / length;
      });
    }
    block.each([&](const Thread& thread) {
      float* result = level.directions + thread.row * Level::kPitch;
      result[thread.index] = direction(thread)[thread.index];
      if (thread.index == 0) result[kFeatures] = summed([&](int i) { return means(thread)[i] * direction(thread)[i]; });
    });
  }

  template <typename Term>
  MUTOSCOPE_INLINE static float summed(const Term& term) {
    float sum = 0;
    MUTOSCOPE_UNROLL
    for (int i = 0; i < kFeatures; ++i) sum += term(i);
    return sum;
  }

  MUTOSCOPE_INLINE static float* means(const Thread& thread) { return thread.stage; }
  MUTOSCOPE_INLINE static float* direction(const Thread& thread) { return means(thread) + kFeatures; }
  MUTOSCOPE_INLINE static float* along(const Thread& thread) { return direction(thread) + kFeatures; }
  MUTOSCOPE_INLINE static float& sample(const Thread& thread, int member, int feature) {
    return along(thread)[kFeatures + member * kSamplePitch + feature];
  }

  Level level;
};

// A row is a place of a head, and has one thread. Positions count from the node's mean, so 16 bits tell them apart
// where the cut will be.
struct PositionKernel {
  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      const int64_t head = thread.row / level.places;
      const auto place = static_cast<int>(thread.row % level.places);
      const int node = node_of_block[place / kBlockRows];
      if (place >= level.nodes[node].first + level.nodes[node].count) return;
      float* direction = level.direction(head, node);
      const Row features = level.features_at(head, place);
      float position = -direction[kFeatures];
      MUTOSCOPE_UNROLL
      for (int first = 0; first < kFeatures; first += kVector)
        position += sum_of(features.load({first}) * UsualLayout<DType::f32>::table(row_at(direction)).load({first}));
      level.positions[thread.row] = static_cast<uint16_t>(ascending_bits(position) >> 16);
    });
  }

  Level level;
  const int32_t* node_of_block;
};

// A row is a node of a head. It finds the position of the cut bit by bit, and then moves each row to its side.
struct HalveKernel {
  static constexpr int64_t stage_floats(int64_t threads) { return 2 * threads + 4; }

  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    for (int bit = 1 << 15; bit > 0; bit /= 2) {
      const auto known = [bit](const Thread& thread) { return bit == 1 << 15 ? 0 : cut(thread); };
      block.each([&](const Thread& thread) { below(thread)[thread.index] = count_below(thread, known(thread) | bit); });
      block.each([&](const Thread& thread) {
        if (thread.index != 0) return;
        cut(thread) = known(thread) | (sum_before(below(thread), thread.count) <= node_of(thread).half ? bit : 0);
      });
    }
    block.each([&](const Thread& thread) {
      below(thread)[thread.index] = count_below(thread, cut(thread));
      at_cut(thread)[thread.index] = count_below(thread, cut(thread) + 1) - below(thread)[thread.index];
    });
    block.each([&](const Thread& thread) { move(thread); });
  }

  MUTOSCOPE_INLINE Node node_of(const Thread& thread) const { return level.nodes[thread.row % level.count]; }
  MUTOSCOPE_INLINE int64_t start_of(const Thread& thread) const {
    return thread.row / level.count * level.places + node_of(thread).first;
  }
  MUTOSCOPE_INLINE static int32_t& cut(const Thread& thread) { return *reinterpret_cast<int32_t*>(thread.stage); }
  MUTOSCOPE_INLINE static int32_t* below(const Thread& thread) { return &cut(thread) + 1; }
  MUTOSCOPE_INLINE static int32_t* at_cut(const Thread& thread) { return below(thread) + thread.count; }

  MUTOSCOPE_INLINE static int sum_before(const int32_t* counts, int end) {
    int sum = 0;
    MUTOSCOPE_UNROLL
    for (int i = 0; i < end; ++i) sum += counts[i];
    return sum;
  }

  MUTOSCOPE_INLINE int count_below(const Thread& thread, int limit) const {
    const uint16_t* positions = level.positions + start_of(thread);
    const int members = node_of(thread).count;
    int count = 0;
    MUTOSCOPE_UNROLL
    for (int i = thread.index; i < members; i += thread.count) count += int{positions[i]} < limit ? 1 : 0;
    return count;
  }

  // The rows below the cut come first, then those at it, and then those above.
  MUTOSCOPE_INLINE void move(const Thread& thread) const {
    const int members = node_of(thread).count;
    const int64_t start = start_of(thread);
    const int all_below = sum_before(below(thread), thread.count);
    int low = sum_before(below(thread), thread.index);
    const int earlier_at_cut = sum_before(at_cut(thread), thread.index);
    const int earlier = members / thread.count * thread.index +
                        (thread.index < members % thread.count ? thread.index : members % thread.count);
    int middle = all_below + earlier_at_cut;
    int high = all_below + sum_before(at_cut(thread), thread.count) + earlier - low - earlier_at_cut;
    for (int i = thread.index; i < members; i += thread.count) {
      const int position = level.positions[start + i];
      const int32_t row = level.rows[start + i];
      if (position < cut(thread)) next_rows[start + low++] = row;
      if (position == cut(thread)) next_rows[start + middle++] = row;
      if (position > cut(thread)) next_rows[start + high++] = row;
    }
  }

  Level level;
  int32_t* next_rows;  // [heads, places]
};

}  // namespace mutoscope::cuda
