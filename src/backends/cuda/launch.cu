// The only code that nvcc compiles, and the only part of a kernel that the tests don't run on the CPU.
#include "backends/cuda/launch.h"

namespace mutoscope::cuda {
namespace {

struct Block {
  template <typename Phase>
  __device__ __forceinline__ void each(const Phase& phase) const {
    if (has_row) phase(thread);
    __syncthreads();
  }

  Thread thread;
  bool has_row;
};

// Several blocks share a multiprocessor, so that some load while others sum. With four, the rotations would spill.
template <typename Body>
constexpr int kBlocksAtOnce = std::is_same_v<Body, RmsRopeKernel> || std::is_same_v<Body, SplitRopeKernel> ? 3 : 4;

template <typename Body>
__global__ void __launch_bounds__(kMostThreads, kBlocksAtOnce<Body>)
    run(const __grid_constant__ Body body, const __grid_constant__ Grid grid) {
  extern __shared__ Words shared[];
  const Grid::Position at{blockIdx.x, static_cast<int>(blockIdx.y), static_cast<int>(threadIdx.x),
                          static_cast<int>(threadIdx.y)};
  for (int64_t first = at.block * grid.rows_per_block; first < grid.rows; first += grid.blocks * grid.rows_per_block) {
    const Thread thread = grid.thread(at, first, reinterpret_cast<float*>(shared));
    body(Block{thread, thread.row < grid.rows});
  }
}

}  // namespace

cudaError_t launch(const Kernel& kernel, const Grid& grid, cudaStream_t stream) {
  return std::visit(
      [&]<typename Body>(const Body& body) {
        void* arguments[] = {const_cast<Body*>(&body), const_cast<Grid*>(&grid)};
        return cudaLaunchKernel(run<Body>, dim3(grid.blocks, grid.column_blocks),
                                dim3(grid.threads_per_row, grid.rows_per_block), arguments, grid.shared_bytes(),
                                stream);
      },
      kernel);
}

}  // namespace mutoscope::cuda
