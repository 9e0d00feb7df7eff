#pragma once

#include "backends/cuda/kernels/tiles.h"

// This is FlashAttention on tiles. `Cores` has one generation's instructions for copies and matmuls.
//
// A group of four warps takes a block of queries. A thread has two of them, eight apart, and a quarter of each one's
// scores and results. In an array of either, element 4 j + 2 r + e is for query r and column 8 j + 2 quarter + e. In an
// operand, element 2 w + r is query r's word w.
namespace mutoscope::cuda {

constexpr int kGroupThreads = 128;
constexpr float kLog2E = 1.44269504F;

enum class Operands : uint8_t { bf16, signed_bytes, unsigned_bytes };

__device__ __forceinline__ float rough_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// `combine` joins the values of a row's four threads.
template <typename Combine>
__device__ __forceinline__ float across_row(float x, const Combine& combine) {
  x = combine(x, __shfl_xor_sync(~0U, x, 1));
  return combine(x, __shfl_xor_sync(~0U, x, 2));
}

__device__ __forceinline__ float row_max(float x) {
  return across_row(x, [](float a, float b) { return fmaxf(a, b); });
}

__device__ __forceinline__ float row_sum(float x) {
  return across_row(x, [](float a, float b) { return a + b; });
}

__device__ __forceinline__ int own_quarter() { return threadIdx.x % Quarter::kCount; }
// The result is where query r has its i-th score or result.
__device__ constexpr int own_element(int r, int i) { return i / 2 * 4 + 2 * r + i % 2; }
__device__ __forceinline__ int own_column(int i) { return i / 2 * 8 + 2 * own_quarter() + i % 2; }

// These are a thread's running sums, in units of 2 to the power of `reference`.
struct RunningSoftmax {
  // The reference moves only when a score passes it by far, so the sums are seldom rescaled.
  __device__ __forceinline__ void make_room_for(const float (&largest)[2]) {
    constexpr float kSlack = 8;
    if (!__any_sync(~0U, largest[0] > reference[0] + kSlack || largest[1] > reference[1] + kSlack)) return;
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float next = fmaxf(reference[r], largest[r]);
      const float kept = rough_exp2(reference[r] - next);
      reference[r] = next;
      totals[r] *= kept;
      rounded_totals[r] *= kept;
#pragma unroll
      for (int i = 0; i < Quarter::kChannels; ++i) results[own_element(r, i)] *= kept;
    }
  }

  float reference[2]{-1e30F, -1e30F};
  float totals[2]{};
  float rounded_totals[2]{};  // Only int8 keeps these.
  float results[2 * Quarter::kChannels]{};
};

// A format has a thread's queries, and takes them through a step of kBlocks blocks of keys.
struct Bf16Format {
  static constexpr int kElementBytes = 2;
  static constexpr int kBlocks = 1;

  // The result is what the query's scores are too high by, since these keys are not centred.
  __device__ __forceinline__ float load_query(const BlockAttention& job, int r, const Quarter& query) {
    const Quarter centre = Quarter::load(job.key_centre, blockIdx.y, 0, own_quarter(), job.width);
    float excess = 0;
#pragma unroll
    for (int i = 0; i < Quarter::kVectors; ++i) {
      const Words packed = narrowed(query[i], DType::bf16);
#pragma unroll
      for (int word = 0; word < 4; ++word) queries[2 * (4 * i + word) + r] = packed.words[word];
      excess += sum_of(query[i] * centre[i]);
    }
    return job.scale * row_sum(excess);
  }

  template <typename Cores, typename Ring>
  __device__ __forceinline__ void step(const BlockAttention& job, int done, int /*left*/, Ring& ring,
                                       RunningSoftmax& softmax) const {
    constexpr int kOwn = kBlockRows / Quarter::kCount;
    float scores[2 * kOwn];
    Cores::template multiply<Operands::bf16, TileLayout{2, false}, false>(scores, queries, ring.keys());

    const float scale = job.scale * kLog2E;
    if (const int size = ring.facts(0).keys; size < kBlockRows || job.key_bias != nullptr) {
      const float unscale = 1 / job.scale;
#pragma unroll
      for (int i = 0; i < kOwn; ++i) {
        const int key = own_column(i);
        float bias = key < size ? 0 : -INFINITY;
        if (job.key_bias != nullptr && key < size) bias = job.key_bias[done * kBlockRows + key] * unscale;
        scores[own_element(0, i)] += bias;
        scores[own_element(1, i)] += bias;
      }
    }
    float largest[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      largest[r] = scores[own_element(r, 0)];
#pragma unroll
      for (int i = 1; i < kOwn; ++i) largest[r] = fmaxf(largest[r], scores[own_element(r, i)]);
      largest[r] = row_max(largest[r]) * scale;
    }
    softmax.make_room_for(largest);

    uint32_t weights[kOwn];
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const float first = rough_exp2(fmaf(scores[2 * i], scale, -softmax.reference[i % 2]));
      const float second = rough_exp2(fmaf(scores[2 * i + 1], scale, -softmax.reference[i % 2]));
      softmax.totals[i % 2] += first + second;
      weights[i] = same_bits<uint32_t>(__floats2bfloat162_rn(first, second));
    }
    Cores::template multiply<Operands::bf16, TileLayout{2, true}, true>(softmax.results, weights, ring.values());
    ring.release();
  }

  __device__ __forceinline__ static Quarter finish(const TiledAttention& /*tiled*/, const Quarter& result,
                                                   float /*rounded_share*/) {
    return result;
  }

  uint32_t queries[Quarter::kChannels];
};

// A query has a scale of its own. So have its weights in each step, which take 8 bits without a sign.
template <int kGroups>
struct Int8Format {
  static constexpr int kElementBytes = 1;
  static constexpr int kBlocks = 2;
  static constexpr int kOwn = kBlockRows / Quarter::kCount;  // A thread has this many scores of a query in a block.

  __device__ __forceinline__ float load_query(const BlockAttention& job, int r, const Quarter& query) {
    const Quarter rotated = query.rotated();
    const float bound = across_row(rotated.bound(), [](float a, float b) { return larger(a, b); });
    query_scales[r] = bound / 127 * job.scale * kLog2E / Quarter::kChannels;
#pragma unroll
    for (int i = 0; i < Quarter::kVectors; ++i) {
      const uint64_t bytes = nearest_bytes(rotated[i] * all(127 / bound), DType::i8);
      parked_queries(i).words[r] = static_cast<uint32_t>(bytes);
      parked_queries(i).words[2 + r] = static_cast<uint32_t>(bytes >> 32);
    }
    return 0;
  }

  template <typename Cores, typename Ring>
  __device__ __forceinline__ void step(const BlockAttention& /*job*/, int /*done*/, int left, Ring& ring,
                                       RunningSoftmax& softmax) const {
    uint32_t queries[4 * Quarter::kVectors];
#pragma unroll
    for (int i = 0; i < Quarter::kVectors; ++i) {
      const Words parked = parked_queries(i);
      memcpy(queries + 4 * i, &parked, sizeof parked);
    }
    int sums[2 * kBlocks * kOwn];
    Cores::template multiply<Operands::signed_bytes, TileLayout{1, false}, false>(sums, queries, ring.keys());
    const TileFacts facts[kBlocks]{ring.facts(0), ring.facts(1)};
    const int sizes[kBlocks]{facts[0].keys, left > 1 ? facts[1].keys : 0};
    if (sizes[0] + sizes[1] < kBlocks * kBlockRows) mask(sums, sizes);

    // A weight takes in its values' scale, so that both blocks share one matmul.
    float largest[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      float of_block[kBlocks];
#pragma unroll
      for (int b = 0; b < kBlocks; ++b) {
        int most = sums[own_element(r, b * kOwn)];
#pragma unroll
        for (int i = 1; i < kOwn; ++i) most = max(most, sums[own_element(r, b * kOwn + i)]);
        of_block[b] = fmaf(most, factor(r, facts[b]), facts[b].log2_value_scale);
      }
      largest[r] = row_max(fmaxf(of_block[0], of_block[1]));
    }

    softmax.make_room_for(largest);

    // Exponentials are the scarcest resource, so warps take turns at them. The compiler would move them out of the turn
    // if they did not depend on what is read after its start, and its end did not depend on them.
    ring.take_turn();
    const TileFacts again[kBlocks]{ring.facts(0), ring.facts(1)};
    constexpr float kLog2Of255 = 7.9943F;
    const float log2_units[2]{largest[0] - kLog2Of255, largest[1] - kLog2Of255};
    __half2 pairs[kBlocks * kOwn];
#pragma unroll
    for (int i = 0; i < kBlocks * kOwn; ++i) {
      const float slope = factor(i % 2, facts[i / kOwn]);
      const float offset = again[i / kOwn].log2_value_scale - log2_units[i % 2];
      pairs[i] = __floats2half2_rn(rough_exp2(fmaf(sums[2 * i], slope, offset)),
                                   rough_exp2(fmaf(sums[2 * i + 1], slope, offset)));
    }
    float totals[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      totals[r] = fmaf(sum_of_block(pairs, r, 0), again[0].inverse_value_scale,
                       sum_of_block(pairs, r, 1) * again[1].inverse_value_scale);
    }
    ring.pass_turn(totals[0]);

    uint32_t weights[kBlocks * kOwn / 2];
    float units[2];
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const float unit = rough_exp2(log2_units[r] - softmax.reference[r]);
      uint32_t rounded_total = 0;
#pragma unroll
      for (int word = 0; word < kBlocks * kOwn / 4; ++word) {
        weights[2 * word + r] = nearest_four(pairs[4 * word + r], pairs[4 * word + 2 + r]);
        rounded_total = __dp4a(weights[2 * word + r], 0x01010101U, rounded_total);
      }
      softmax.totals[r] = fmaf(totals[r], unit, softmax.totals[r]);
      softmax.rounded_totals[r] = fmaf(rounded_total, unit, softmax.rounded_totals[r]);
      units[r] = unit * 0x1p120F;
    }

    // The bits of an integer below 2²³ are those of a float that is 2¹⁴⁹ times smaller.
    Cores::template multiply<Operands::unsigned_bytes, TileLayout{1, true}, false>(sums, weights, ring.values());
    ring.release();
#pragma unroll
    for (int i = 0; i < 2 * Quarter::kChannels; ++i)
      softmax.results[i] = fmaf(__int_as_float(sums[i]), units[i / 2 % 2], softmax.results[i]);
  }

  // The floor lets the lowest integer stand for minus infinity. NaN passes it.
  __device__ __forceinline__ float factor(int r, const TileFacts& facts) const {
    const float exact = query_scales[r] * facts.key_scale;
    return exact < 0x1p-24F ? 0x1p-24F : exact;
  }

  __device__ __forceinline__ static void mask(int (&sums)[2 * kBlocks * kOwn], const int (&sizes)[kBlocks]) {
#pragma unroll
    for (int i = 0; i < kBlocks * kOwn; ++i) {
      if (own_column(i % kOwn) >= sizes[i / kOwn]) sums[own_element(0, i)] = sums[own_element(1, i)] = INT32_MIN;
    }
  }

  // The weights are summed before they are rounded, so one that rounds to 0 counts as the values' centre.
  __device__ __forceinline__ static float sum_of_block(const __half2 (&pairs)[kBlocks * kOwn], int r, int b) {
    __half2 sum = pairs[b * kOwn + r];
#pragma unroll
    for (int i = 2; i < kOwn; i += 2) sum = __hadd2(sum, pairs[b * kOwn + i + r]);
    return __half2float(__hadd(sum.x, sum.y));
  }

  // From 1024 on, an f16 has no bits left for a fraction, and ends in the integer's own.
  __device__ __forceinline__ static uint32_t nearest_four(__half2 low, __half2 high) {
    const __half2 shift = __float2half2_rn(1024);
    return __byte_perm(same_bits<uint32_t>(__hadd2(low, shift)), same_bits<uint32_t>(__hadd2(high, shift)), 0x6420);
  }

  // `rounded_share` is the sum of the rounded weights, in the units of the result.
  __device__ __forceinline__ static Quarter finish(const TiledAttention& tiled, Quarter result, float rounded_share) {
#pragma unroll
    for (int i = 0; i < Quarter::kVectors; ++i)
      result[i] = result[i] * all(0x1p29F) - all(kValueOffset * rounded_share);
    result = result.rotated_back();
    const Quarter centre = Quarter::load(tiled.value_centre, blockIdx.y, 0, own_quarter(), tiled.job.width);
#pragma unroll
    for (int i = 0; i < Quarter::kVectors; ++i) result[i] = result[i] * all(1.0F / Quarter::kChannels) + centre[i];
    return result;
  }

  // The registers can't hold the queries beside the second matmul's operands.
  __device__ __forceinline__ static Words& parked_queries(int index) {
    __shared__ Words all[Quarter::kVectors][kGroups * kGroupThreads];
    return all[index][threadIdx.x];
  }

  float query_scales[2];
};

// These are the tiles that a block of threads reads, step by step. A last step that lacks a block reads the one before
// it twice.
template <typename Format>
struct TileSequence {
  static constexpr int kTiles = Format::kBlocks;  // A step has this many of keys, and as many of values.
  static constexpr int kTileBytes = TileLayout{Format::kElementBytes}.bytes();

  __device__ __forceinline__ int steps() const { return (list.count + kTiles - 1) / kTiles; }
  // The result counts the blocks of all heads.
  __device__ __forceinline__ int64_t block(int step, int tile) const {
    return int64_t{blockIdx.y} * tiled.job.keys.blocks + list[min(step * kTiles + tile, list.count - 1)];
  }

  const TiledAttention& tiled;
  KeyList list;
};

__device__ __forceinline__ uint32_t shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// The grid is [blocks of queries / kGroups, heads, parts]. Several groups share their tiles, and so must have one list.
template <typename Cores, typename Format, int kGroups>
__global__ void __launch_bounds__(kGroups* kGroupThreads, Cores::kResidentGroups / kGroups)
    attend(const __grid_constant__ TiledAttention tiled) {
  const BlockAttention& job = tiled.job;
  const TileSequence<Format> tiles{tiled, job.list_for(blockIdx.y, blockIdx.x, blockIdx.z)};
  typename Cores::template Ring<TileSequence<Format>, kGroups> ring(tiles);
  const auto place_of = [](int r) {
    return static_cast<int>(blockIdx.x * kGroups * kBlockRows + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4 + 8 * r);
  };

  Format format;
  float excess[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const int row = job.queries.row(blockIdx.y, place_of(r));
    excess[r] = format.load_query(job, r, Quarter::load(job.q, blockIdx.y, row, own_quarter(), job.width));
  }

  RunningSoftmax softmax;
  for (int done = 0; done < tiles.list.count; done += Format::kBlocks)
    format.template step<Cores>(job, done, tiles.list.count - done, ring, softmax);

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float total = row_sum(softmax.totals[r]);
    const float log_total = (softmax.reference[r] + log2f(total)) / kLog2E - excess[r];
    const float share = 1 / total;
    Quarter result;
#pragma unroll
    for (int v = 0; v < Quarter::kVectors; ++v)
      result[v] = vector_of([&](int i) { return softmax.results[own_element(r, v * kVector + i)] * share; });
    result = Format::finish(tiled, result, row_sum(softmax.rounded_totals[r]) * share);
#pragma unroll
    for (int v = 0; v < Quarter::kVectors; ++v) {
      const Columns columns = columns_from(Quarter::channel(own_quarter(), v * kVector), job.width);
      job.write(blockIdx.y, place_of(r), blockIdx.z, columns, result[v], log_total);
    }
  }
}

template <typename Cores, typename Format, int kGroups>
cudaError_t launch_groups(const TiledAttention& tiled, cudaStream_t stream) {
  constexpr int kBytes = sizeof(typename Cores::template Ring<TileSequence<Format>, kGroups>::Shared);
  const auto kernel = attend<Cores, Format, kGroups>;
  const cudaError_t status = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kBytes);
  if (status != cudaSuccess) return status;
  const BlockAttention& job = tiled.job;
  void* arguments[] = {const_cast<TiledAttention*>(&tiled)};
  return cudaLaunchKernel(kernel, dim3((job.queries.blocks + kGroups - 1) / kGroups, job.heads, job.parts()),
                          dim3(kGroups * kGroupThreads), arguments, kBytes, stream);
}

template <typename Cores>
cudaError_t launch_with(const TiledAttention& tiled, cudaStream_t stream) {
  if (!tiled.in_int8) return launch_groups<Cores, Bf16Format, 1>(tiled, stream);
  if (tiled.job.lists != nullptr || tiled.job.keys_apart) return launch_groups<Cores, Int8Format<1>, 1>(tiled, stream);
  return launch_groups<Cores, Int8Format<Cores::kResidentGroups>, Cores::kResidentGroups>(tiled, stream);
}

}  // namespace mutoscope::cuda
