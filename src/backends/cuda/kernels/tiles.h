#pragma once

#include "backends/cuda/kernels/block_attention.h"
#include "backends/cuda/kernels/eight_bit.h"

// A tile is one block of keys or of values, in bf16 or int8, as tensor cores read it from shared memory. So a plain
// copy loads it. Tensor cores read an operand in chunks of 16 bytes of each of 8 rows.
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array's members are host functions
namespace mutoscope::cuda {

// A narrower head is padded with zeros.
constexpr int kTileWidth = 128;
constexpr int kChunkBytes = 16;

// Tensor cores spread a row over four threads. Each holds a Quarter of the channels, in whole vectors.
struct Quarter {
  static constexpr int kCount = 4;
  static constexpr int kVectors = kTileWidth / kCount / kVector;
  static constexpr int kChannels = kVectors * kVector;

  // The result is the row's channel that this quarter has at this index.
  MUTOSCOPE_INLINE static int channel(int quarter, int index) {
    return (index / kVector * kCount + quarter) * kVector + index % kVector;
  }

  // An absent row is zeros.
  MUTOSCOPE_INLINE static Quarter load(const HeadRows& x, int64_t head, int row, int quarter, int width) {
    Quarter values;
    MUTOSCOPE_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const int first = channel(quarter, i * kVector);
      values[i] = x && row >= 0 && first < width ? x.at(head, row).load(columns_from(first, width)) : all(0);
    }
    return values;
  }

  MUTOSCOPE_INLINE Vector& operator[](int i) { return vectors[i]; }
  MUTOSCOPE_INLINE const Vector& operator[](int i) const { return vectors[i]; }

  MUTOSCOPE_INLINE Quarter flipped() const {
    Quarter result;
    MUTOSCOPE_UNROLL
    for (int v = 0; v < kVectors; ++v)
      result[v] = vector_of(
          [&](int i) { return (eight_bit::kFlips >> (v * kVector + i) & 1) != 0 ? -vectors[v][i] : vectors[v][i]; });
    return result;
  }

  MUTOSCOPE_INLINE Quarter hadamard() const {
    const Vector a = vectors[0] + vectors[1];
    const Vector b = vectors[0] - vectors[1];
    const Vector c = vectors[2] + vectors[3];
    const Vector d = vectors[2] - vectors[3];
    return {{butterflies(a + c), butterflies(b + d), butterflies(a - c), butterflies(b - d)}};
  }

  // As before an 8-bit matmul, a rotation spreads outliers. One after the other, these two multiply by kChannels.
  MUTOSCOPE_INLINE Quarter rotated() const { return flipped().hadamard(); }
  MUTOSCOPE_INLINE Quarter rotated_back() const { return hadamard().flipped(); }

  MUTOSCOPE_INLINE float bound() const {
    const float own =
        larger(larger(largest(vectors[0]), largest(vectors[1])), larger(largest(vectors[2]), largest(vectors[3])));
    return larger(own, eight_bit::kLeastBound);
  }

  Vector vectors[kVectors];
};

// This says where an element lies in a tile. Within a chunk, each of the four threads of a row has one word.
struct TileLayout {
  struct Element {
    int key;
    int channel;
  };

  MUTOSCOPE_INLINE constexpr int bytes() const { return kBlockRows * kTileWidth * element_bytes; }
  // The next chunk of a row is this many bytes on, and the next 8 rows are so many. Two tiles that follow each other
  // then read as one: of keys as more rows, and of values as longer rows.
  MUTOSCOPE_INLINE constexpr int chunk_stride() const { return (of_values ? kTileWidth : 8) * kChunkBytes; }
  MUTOSCOPE_INLINE constexpr int rows_stride() const {
    return 8 * (of_values ? kChunkBytes : kTileWidth * element_bytes);
  }

  // A row of values is a channel. Its keys are in the order in which a thread gets their scores, which is two of every
  // eight, and the channels are in the order that makes a thread's results a Quarter.
  MUTOSCOPE_INLINE Element at(int chunk_number, int element) const {
    const int rows = of_values ? kTileWidth : 8;
    const int chunks = kTileWidth * element_bytes / kChunkBytes;
    const int row = of_values ? chunk_number % rows : chunk_number / (8 * chunks) * 8 + chunk_number % 8;
    const int chunk = of_values ? chunk_number / rows : chunk_number / 8 % chunks;
    const int in_word = 4 / element_bytes;
    const int quarter = element / in_word;
    const int index = chunk * in_word + element % in_word;
    if (!of_values) return {row, Quarter::channel(quarter, index)};
    return {index / 2 * 8 + 2 * quarter + index % 2, Quarter::channel(row % 8 / 2, row / 8 * 2 + row % 2)};
  }

  int element_bytes;
  bool of_values;
};

// This goes with a block's two tiles. Only int8 has the scales.
struct alignas(16) TileFacts {
  float key_scale;
  float log2_value_scale;
  float inverse_value_scale;
  int keys;  // This many are not padding.
};

// In int8, values are stored with this added. A sum of them is then positive, and needs no converting to a float.
constexpr int kValueOffset = 128;

// A row is one block of one head. In int8, the centre is taken off, and the rest is rotated and rounded with one scale.
struct TileKernel {
  static constexpr int kPitch = kTileWidth + 4;  // The 4 starts each key on another bank of shared memory.
  static constexpr int kQuarters = kBlockRows * Quarter::kCount;
  static constexpr int64_t kStageFloats = Stage::floats_for(kBlockRows * kPitch + kQuarters);

  template <typename Block>
  MUTOSCOPE_INLINE void operator()(const Block& block) const {
    block.each([&](const Thread& thread) {
      for (int item = thread.index; item < kQuarters; item += thread.count) stage(thread, item);
    });
    block.each([&](const Thread& thread) {
      for (int lane = thread.index; lane < kLanes; lane += thread.count)
        Stage(thread).first_lanes[lane] = largest(row_at(bounds(thread)).load({lane * kVector, kVector}));
    });
    block.each([&](const Thread& thread) {
      if (layout.element_bytes == 1) {
        layout.of_values ? write<1, true>(thread) : write<1, false>(thread);
      } else {
        layout.of_values ? write<2, true>(thread) : write<2, false>(thread);
      }
    });
  }

  MUTOSCOPE_INLINE static float* bounds(const Thread& thread) {
    return Stage(thread).values + int64_t{kBlockRows} * kPitch;
  }

  MUTOSCOPE_INLINE void stage(const Thread& thread, int item) const {
    const int64_t head = thread.row / order.blocks;
    const int key = item / Quarter::kCount;
    const int quarter = item % Quarter::kCount;
    const int row = order.row(head, static_cast<int>(thread.row % order.blocks) * kBlockRows + key);
    Quarter values = Quarter::load(x, head, row, quarter, width);
    if (layout.element_bytes == 1 && row >= 0) {
      MUTOSCOPE_UNROLL
      for (int i = 0; i < Quarter::kVectors; ++i) {
        const int first = Quarter::channel(quarter, i * kVector);
        if (first < width) values[i] = values[i] - centre.at(head, 0).load(columns_from(first, width));
      }
      values = values.rotated();
    }
    bounds(thread)[item] = values.bound();
    MUTOSCOPE_UNROLL
    for (int i = 0; i < Quarter::kVectors; ++i)
      RoundKernel::whole(Stage(thread).values + (key * kPitch + Quarter::channel(quarter, i * kVector)))
          .store({}, values[i]);
  }

  template <int kElementBytes, bool kOfValues>
  MUTOSCOPE_INLINE void write(const Thread& thread) const {
    constexpr TileLayout kLayout{kElementBytes, kOfValues};
    float bound = 0;
    MUTOSCOPE_UNROLL
    for (int lane = 0; lane < kLanes; lane += kVector)
      bound = larger(bound, largest(RoundKernel::whole(Stage(thread).first_lanes + lane).load({})));
    if (TileFacts& own = facts[thread.row]; thread.index == 0 && kOfValues) {
      own.log2_value_scale = log2f(bound / 127);
      own.inverse_value_scale = 127 / bound;
    } else if (thread.index == 0) {
      own.key_scale = bound / 127;
      own.keys = order.size(static_cast<int>(thread.row % order.blocks));
    }
    auto* chunks = reinterpret_cast<Words*>(tiles + thread.row * kLayout.bytes());
    for (int chunk = thread.index; chunk < kLayout.bytes() / kChunkBytes; chunk += thread.count) {
      const auto gathered = [&](int first) {
        return vector_of([&](int i) {
          const TileLayout::Element element = TileLayout{kElementBytes, kOfValues}.at(chunk, first + i);
          return Stage(thread).values[element.key * kPitch + element.channel];
        });
      };
      if constexpr (kElementBytes == 1) {
        const Vector factor = all(127 / bound);
        const uint64_t offsets = kOfValues ? kValueOffset * 0x0101'0101'0101'0101ULL : 0;
        const uint64_t halves[]{nearest_bytes(gathered(0) * factor, DType::i8) ^ offsets,
                                nearest_bytes(gathered(kVector) * factor, DType::i8) ^ offsets};
        chunks[chunk] = same_bits<Words>(halves);
      } else {
        chunks[chunk] = narrowed(gathered(0), DType::bf16);
      }
    }
  }

  HeadRows x;
  int width;
  RowOrder order;
  HeadRows centre;  // [heads, 1, width]
  TileLayout layout;
  std::byte* tiles;  // [heads, blocks, a tile's bytes]
  TileFacts* facts;  // [heads, blocks]
};

// This is a BlockAttention whose keys and values are read from their tiles. A bias needs bf16, and all keys in their
// own order.
struct TiledAttention {
  BlockAttention job;
  bool in_int8;
  const std::byte* key_tiles;
  const std::byte* value_tiles;
  const TileFacts* facts;
  HeadRows value_centre;
};

}  // namespace mutoscope::cuda
// NOLINTEND(modernize-avoid-c-arrays)
