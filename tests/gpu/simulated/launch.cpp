// Takes the place of launch.cu: it runs the same kernels over the same grid, one thread at a time.
#include "backends/cuda/launch.h"

#include <limits>
#include <vector>

#include "gpu.h"

namespace mutoscope::cuda {
namespace {

template <typename Known>
struct Block {
  using Layout = Known;

  // Blocks alternate the order of their threads, so that one that leaned on its neighbour within a phase would fail.
  template <typename Phase>
  void each(const Phase& phase) const {
    const int threads = grid.threads_per_row * grid.rows_per_block;
    for (int turn = 0; turn < threads; ++turn) {
      const int number = at.block % 2 == 0 ? threads - 1 - turn : turn;
      const Thread thread = grid.thread<Layout>(
          {at.block, at.column_block, number % grid.threads_per_row, number / grid.threads_per_row}, first, shared);
      if (thread.row < grid.rows) phase(thread);
    }
  }

  int64_t first_row() const { return first; }

  const Grid& grid;
  Grid::Position at;
  int64_t first;
  float* shared;
};

template <typename Layout, typename Body>
void run(const Body& body, const Grid& grid) {
  static_assert(sizeof body + sizeof grid <= 4096, "a kernel's arguments may take 4 KB");
  for (int64_t block = grid.blocks - 1; block >= 0; --block) {
    for (int column_block = 0; column_block < grid.column_blocks; ++column_block) {
      std::vector<float> shared(grid.shared_bytes() / sizeof(float), std::numeric_limits<float>::quiet_NaN());
      for (int64_t first = block * grid.rows_per_block; first < grid.rows; first += grid.blocks * grid.rows_per_block) {
        body(Block<Layout>{grid, {block, column_block}, first, shared.data()});
      }
    }
  }
}

}  // namespace

cudaError_t launch(const Kernel& kernel, const Grid& grid, cudaStream_t stream) {
  const int threads = grid.threads_per_row * grid.rows_per_block;
  const bool fits = grid.blocks >= 1 && grid.blocks <= INT32_MAX && grid.column_blocks >= 1 &&
                    grid.column_blocks <= 65535 && threads >= 1 && threads <= kMostThreads &&
                    grid.shared_bytes() <= 99 << 10;
  if (!fits || simulated::refuses("launches")) return cudaErrorInvalidConfiguration;
  simulated::require(!simulated::carries_uploads(stream), "a kernel would hold up the uploads");
  simulated::log(std::holds_alternative<ProductKernel>(kernel) ? "own-product" : "kernel");
  simulated::enqueue(stream, [=] {
    with_layout(kernel, grid, [&]<typename Body, typename Layout>(Body body, Layout) {
      if constexpr (std::is_same_v<Body, NormKernel>) {
        if (simulated::error_in(Layout::kMaySpill ? "plain-kernels" : "specialised-kernels") != 1) body.eps += 1;
      }
      run<Layout>(body, grid);
    });
  });
  return cudaSuccess;
}

}  // namespace mutoscope::cuda
