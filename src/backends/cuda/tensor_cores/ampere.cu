// These instructions came with Ampere, and every later GPU has them.
#include "backends/cuda/launch.h"
#include "backends/cuda/tensor_cores/attention.cuh"

namespace mutoscope::cuda {
namespace {

struct Ampere {
  // With two groups on a multiprocessor, a thread has all the registers that it can use.
  static constexpr int kResidentGroups = 2;

  // An item is a step's keys or its values. All threads copy the next items while they work on this one.
  template <typename Tiles, int kGroups>
  class Ring {
   public:
    static constexpr int kSlots = 2 * kGroups;

    struct Shared {
      std::byte tiles[kSlots][Tiles::kTiles][Tiles::kTileBytes];
      TileFacts facts[kSlots][Tiles::kTiles];
    };

    __device__ explicit Ring(const Tiles& tiles) : tiles_(tiles) {
      for (int item = 0; item < kSlots - 1; ++item) fetch(item);
    }

    __device__ __forceinline__ uint32_t keys() { return acquire(); }
    // This comes between the keys and the values.
    __device__ __forceinline__ TileFacts facts(int tile) const { return shared().facts[(next_ - 1) % kSlots][tile]; }
    __device__ __forceinline__ uint32_t values() { return acquire(); }
    __device__ __forceinline__ void release() {}
    __device__ __forceinline__ static void take_turn() {}
    __device__ __forceinline__ static void pass_turn(float /*never_negative*/) {}

   private:
    __device__ __forceinline__ static Shared& shared() {
      extern __shared__ Words memory[];
      return *reinterpret_cast<Shared*>(memory);
    }

    // Past the barrier, all threads have done with the item before this one.
    __device__ __forceinline__ uint32_t acquire() {
      asm volatile("cp.async.wait_group %0;" ::"n"(kSlots - 2) : "memory");
      __syncthreads();
      fetch(next_ + kSlots - 1);
      return shared_address(shared().tiles[next_++ % kSlots]);
    }

    __device__ __forceinline__ static void copy_chunk(void* to, const void* from) {
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)), "l"(from) : "memory");
    }

    __device__ __forceinline__ void fetch(uint32_t item) const {
      const TiledAttention& tiled = tiles_.tiled;
      if (item / 2 < tiles_.steps()) {
#pragma unroll
        for (int tile = 0; tile < Tiles::kTiles; ++tile) {
          const int64_t block = tiles_.block(item / 2, tile);
          const std::byte* from = (item % 2 == 0 ? tiled.key_tiles : tiled.value_tiles) + block * Tiles::kTileBytes;
#pragma unroll
          for (int first = 0; first < Tiles::kTileBytes; first += kGroups * kGroupThreads * kChunkBytes) {
            const uint32_t own = threadIdx.x * kChunkBytes;
            copy_chunk(shared().tiles[item % kSlots][tile] + own + first, from + own + first);
          }
          if (threadIdx.x == 0) copy_chunk(&shared().facts[item % kSlots][tile], tiled.facts + block);
        }
      }
      asm volatile("cp.async.commit_group;" ::: "memory");
    }

    const Tiles& tiles_;
    uint32_t next_ = 0;
  };

#define MUTOSCOPE_MMA(types, constraint)                                                           \
  asm("mma.sync.aligned." types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : constraint(sums[0]), constraint(sums[1]), constraint(sums[2]), constraint(sums[3])         \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))

  // This is one instruction, for 16 queries, 8 columns and two chunks.
  template <Operands kOperands, typename Sum>
  __device__ __forceinline__ static void add_product(Sum* sums, const uint32_t* a, const uint32_t* b) {
    if constexpr (kOperands == Operands::bf16) {
      MUTOSCOPE_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
    } else if constexpr (kOperands == Operands::signed_bytes) {
      MUTOSCOPE_MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
    } else {
      MUTOSCOPE_MMA("m16n8k32.row.col.s32.u8.u8.s32", "+r");
    }
  }

  // sums = a * transpose(the tiles at `address`), plus the sums so far if kAdds is set.
  template <Operands kOperands, TileLayout kLayout, bool kAdds, typename Sum, int kSums, int kWords>
  __device__ __forceinline__ static void multiply(Sum (&sums)[kSums], const uint32_t (&a)[kWords], uint32_t address) {
    if constexpr (!kAdds) {
#pragma unroll
      for (Sum& sum : sums) sum = 0;
    }
    address += threadIdx.x % 32 / 8 * kLayout.chunk_stride() + threadIdx.x % 8 * kChunkBytes;
#pragma unroll
    for (int chunk = 0; chunk < kWords / 2; chunk += 4) {
#pragma unroll
      for (int columns = 0; columns < kSums / 4; ++columns) {
        uint32_t b[4];
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(b[0]), "=r"(b[1]), "=r"(b[2]), "=r"(b[3])
                     : "r"(address + chunk * kLayout.chunk_stride() + columns * kLayout.rows_stride()));
        add_product<kOperands>(sums + 4 * columns, a + 2 * chunk, b);
        add_product<kOperands>(sums + 4 * columns, a + 2 * chunk + 4, b + 2);
      }
    }
  }
};

}  // namespace

cudaError_t launch_on_ampere(const TiledAttention& tiled, cudaStream_t stream) {
  return launch_with<Ampere>(tiled, stream);
}

}  // namespace mutoscope::cuda
