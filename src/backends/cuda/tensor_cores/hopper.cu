// Only Hopper has these instructions, in which a whole group multiplies straight from shared memory.
#include "backends/cuda/launch.h"
#include "backends/cuda/tensor_cores/attention.cuh"

namespace mutoscope::cuda {
namespace {

struct Hopper {
  // The groups drift apart, so that one's softmax runs beside another's matmul.
  static constexpr int kResidentGroups = 3;

  // The copy engine fills a slot with a step's tiles, and the last warp to have done with them asks for the next. So no
  // warp waits for another.
  template <typename Tiles, int kGroups>
  class Ring {
   public:
    static constexpr uint32_t kWarpsInGroup = kGroupThreads / 32;
    static constexpr uint32_t kWarps = kGroups * kWarpsInGroup;
    static constexpr int kSlots = kGroups == 1 ? 2 : 4;

    struct alignas(128) Slot {
      std::byte keys[Tiles::kTiles][Tiles::kTileBytes];
      std::byte values[Tiles::kTiles][Tiles::kTileBytes];
      TileFacts facts[Tiles::kTiles];
      uint64_t filled;  // This is an mbarrier.
      uint32_t finished_warps;
    };
    struct Shared {
      Slot slots[kSlots];
      uint64_t turns[kWarps];  // These are mbarriers.
    };

    __device__ explicit Ring(const Tiles& tiles) : tiles_(tiles) {
      if (threadIdx.x < kWarps) start(shared().turns[threadIdx.x]);
      if (threadIdx.x < kWarpsInGroup) arrive(shared().turns[threadIdx.x]);
      if (threadIdx.x < kSlots) {
        slot(threadIdx.x).finished_warps = 0;
        start(slot(threadIdx.x).filled);
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        fetch(threadIdx.x);
      }
      __syncthreads();
    }

    // A turn goes round the warps that share a quarter of the multiprocessor.
    __device__ __forceinline__ void take_turn() const {
      if (kGroups > 1) wait(shared().turns[warp_], step_);
    }
    __device__ __forceinline__ void pass_turn(float never_negative) const {
      if (kGroups > 1 && !(never_negative < 0) && threadIdx.x % 32 == 0)
        arrive(shared().turns[(warp_ + kWarpsInGroup) % kWarps]);
    }

    __device__ __forceinline__ uint32_t keys() const {
      wait(slot(step_).filled, step_ / kSlots);
      return shared_address(slot(step_).keys);
    }
    __device__ __forceinline__ TileFacts facts(int tile) const { return slot(step_).facts[tile]; }
    __device__ __forceinline__ uint32_t values() const { return shared_address(slot(step_).values); }

    __device__ __forceinline__ void release() {
      if (threadIdx.x % 32 == 0 && atomicInc(&slot(step_).finished_warps, kWarps - 1) == kWarps - 1)
        fetch(step_ + kSlots);
      __syncwarp();
      ++step_;
    }

   private:
    __device__ __forceinline__ static Shared& shared() {
      extern __shared__ __align__(128) Words memory[];
      return *reinterpret_cast<Shared*>(memory);
    }
    __device__ __forceinline__ static Slot& slot(uint32_t step) { return shared().slots[step % kSlots]; }

    // Each phase of these barriers ends with one arrival.
    __device__ __forceinline__ static void start(uint64_t& barrier) {
      asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(shared_address(&barrier)) : "memory");
    }
    __device__ __forceinline__ static void arrive(uint64_t& barrier) {
      asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(&barrier)) : "memory");
    }
    __device__ __forceinline__ static void wait(uint64_t& barrier, uint32_t phase) {
      asm volatile(
          "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(
              shared_address(&barrier)),
          "r"(phase % 2)
          : "memory");
    }

    __device__ __forceinline__ void fetch(int step) const {
      if (step >= tiles_.steps()) return;
      Slot& to = slot(step);
      const uint32_t filled = shared_address(&to.filled);
      asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(filled), "n"(int{offsetof(Slot, filled)})
                   : "memory");
      const auto copy = [filled](auto& place, const void* from) {
        asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                         shared_address(&place)),
                     "l"(from), "n"(int{sizeof place}), "r"(filled)
                     : "memory");
      };
#pragma unroll
      for (int tile = 0; tile < Tiles::kTiles; ++tile) {
        const int64_t block = tiles_.block(step, tile);
        copy(to.keys[tile], tiles_.tiled.key_tiles + block * Tiles::kTileBytes);
        copy(to.values[tile], tiles_.tiled.value_tiles + block * Tiles::kTileBytes);
        copy(to.facts[tile], tiles_.tiled.facts + block);
      }
    }

    const Tiles& tiles_;
    // The shuffle tells the compiler that all of a warp's threads have the same.
    uint32_t warp_ = __shfl_sync(~0U, threadIdx.x / 32, 0);
    uint32_t step_ = 0;
  };

// An instruction names each of its 32 or 64 sums. `kind` is their constraint.
#define MUTOSCOPE_4(kind, i) kind(sums[i]), kind(sums[i + 1]), kind(sums[i + 2]), kind(sums[i + 3])
#define MUTOSCOPE_16(kind, i) \
  MUTOSCOPE_4(kind, i), MUTOSCOPE_4(kind, i + 4), MUTOSCOPE_4(kind, i + 8), MUTOSCOPE_4(kind, i + 12)
#define MUTOSCOPE_32(kind, i) MUTOSCOPE_16(kind, i), MUTOSCOPE_16(kind, i + 16)
#define MUTOSCOPE_FIRST_32                                                      \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, " \
  "%17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define MUTOSCOPE_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{kAdds})
#define MUTOSCOPE_WGMMA_32(types, options, kind)                             \
  asm volatile("wgmma.mma_async.sync.aligned." types " {" MUTOSCOPE_FIRST_32 \
               "}, {%32, %33, %34, %35}, %36, %37" options ";"               \
               : MUTOSCOPE_32(kind, 0)                                       \
               : MUTOSCOPE_INPUTS)
#define MUTOSCOPE_WGMMA_64(types, options, kind)                                                    \
  asm volatile("wgmma.mma_async.sync.aligned." types " {" MUTOSCOPE_FIRST_32                        \
               ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
               "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "  \
               "{%64, %65, %66, %67}, %68, %69" options ";"                                         \
               : MUTOSCOPE_32(kind, 0), MUTOSCOPE_32(kind, 32)                                      \
               : MUTOSCOPE_INPUTS)

  // This starts one instruction, for 64 queries, all columns and two chunks. `b` describes the tiles.
  template <Operands kOperands, bool kAdds, typename Sum, int kSums>
  __device__ __forceinline__ static void start_product(Sum (&sums)[kSums], const uint32_t* a, uint64_t b) {
    if constexpr (kOperands == Operands::signed_bytes) {
      MUTOSCOPE_WGMMA_64("m64n128k32.s32.s8.s8", "", "+r");
    } else if constexpr (kOperands == Operands::unsigned_bytes) {
      MUTOSCOPE_WGMMA_64("m64n128k32.s32.u8.u8", "", "+r");
    } else if constexpr (kSums == 64) {
      MUTOSCOPE_WGMMA_64("m64n128k16.f32.bf16.bf16", ", 1, 1, 0", "+f");
    } else {
      MUTOSCOPE_WGMMA_32("m64n64k16.f32.bf16.bf16", ", 1, 1, 0", "+f");
    }
  }

  // The compiler may not move a use of these registers across this point.
  template <typename Value, int kCount>
  __device__ __forceinline__ static void pin(Value (&values)[kCount]) {
#pragma unroll
    for (Value& value : values) {
      if constexpr (std::is_same_v<Value, float>) {
        asm volatile("" : "+f"(value)::"memory");
      } else {
        asm volatile("" : "+r"(value)::"memory");
      }
    }
  }

  // sums = a * transpose(the tiles at `address`), plus the sums so far if kAdds is set.
  template <Operands kOperands, TileLayout kLayout, bool kAdds, typename Sum, int kSums, int kWords>
  __device__ __forceinline__ static void multiply(Sum (&sums)[kSums], const uint32_t (&a)[kWords], uint32_t address) {
    // A descriptor has the address and the two strides, in chunks.
    constexpr uint32_t kChunkStride = kLayout.chunk_stride() / kChunkBytes;
    constexpr uint64_t kRowsStride = kLayout.rows_stride() / kChunkBytes;
    const uint32_t low = address % (1 << 18) / kChunkBytes | kChunkStride << 16;
    if constexpr (kAdds) pin(sums);
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
    start_product<kOperands, kAdds>(sums, a, kRowsStride << 32 | low);
#pragma unroll
    for (int chunk = 2; chunk < kWords / 2; chunk += 2)
      start_product<kOperands, true>(sums, a + 2 * chunk, kRowsStride << 32 | (low + chunk * kChunkStride));
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    pin(sums);
  }
};

}  // namespace

cudaError_t launch_on_hopper(const TiledAttention& tiled, cudaStream_t stream) {
  return launch_with<Hopper>(tiled, stream);
}

}  // namespace mutoscope::cuda
