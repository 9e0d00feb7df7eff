// This is the only part of the kernels in kernels/ that the tests don't run on the CPU.
#include "backends/cuda/launch.h"
#include "backends/cuda/limits.h"

namespace mutoscope::cuda {
namespace {

template <typename Known>
struct Block {
  using Layout = Known;

  template <typename Phase>
  __device__ __forceinline__ void each(const Phase& phase) const {
    if (has_row) phase(thread);
    __syncthreads();
  }

  __device__ __forceinline__ int64_t first_row() const { return thread.row - threadIdx.y; }

  Thread thread;
  bool has_row;
};

// Several blocks share a multiprocessor, so that some load while others sum. The general code needs more registers.
template <typename Body, typename Layout>
__global__ void __launch_bounds__(kMostThreads, Layout::kMaySpill ? 3 : 4)
    run(const __grid_constant__ Body body, const __grid_constant__ Grid grid) {
  extern __shared__ Words shared[];
  const Grid::Position at{blockIdx.x, static_cast<int>(blockIdx.y), static_cast<int>(threadIdx.x),
                          static_cast<int>(threadIdx.y)};
  for (int64_t first = at.block * grid.rows_per_block; first < grid.rows; first += grid.blocks * grid.rows_per_block) {
    const Thread thread = grid.thread<Layout>(at, first, reinterpret_cast<float*>(shared));
    body(Block<Layout>{thread, thread.row < grid.rows});
  }
}

}  // namespace

cudaError_t launch(const Kernel& kernel, const Grid& grid, cudaStream_t stream) {
  return with_layout(kernel, grid, [&]<typename Body, typename Layout>(const Body& body, Layout) {
    if (grid.shared_bytes() > kPlainSharedBytes) {
      const cudaError_t status =
          cudaFuncSetAttribute(run<Body, Layout>, cudaFuncAttributeMaxDynamicSharedMemorySize, kMostSharedBytes);
      if (status != cudaSuccess) return status;
    }
    void* arguments[] = {const_cast<Body*>(&body), const_cast<Grid*>(&grid)};
    return cudaLaunchKernel(run<Body, Layout>, dim3(grid.blocks, grid.column_blocks),
                            dim3(grid.threads_per_row, grid.rows_per_block), arguments, grid.shared_bytes(), stream);
  });
}

}  // namespace mutoscope::cuda
