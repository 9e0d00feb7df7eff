#pragma once

#include <cuda_runtime_api.h>

#include <variant>

#include "backends/cuda/kernels/encoded.h"
#include "backends/cuda/kernels/regrouping.h"
#include "backends/cuda/kernels/rotations.h"
#include "backends/cuda/kernels/tiles.h"

namespace mutoscope::cuda {

using Kernel =
    std::variant<CombineKernel, DequantizeKernel, ScaleShiftKernel, ResampleKernel, ProductKernel, NormKernel,
                 SoftmaxKernel, SquaresKernel, RmsRopeKernel, SplitRopeKernel, RoundKernel, ScaledCombineKernel,
                 IntegersKernel, RoundForStoredKernel, PlainAttentionKernel, TileKernel, PoolKernel, DistanceKernel,
                 RankKernel, ListKernel, SampleKernel, LadderKernel, DirectionKernel, PositionKernel, HalveKernel>;

// Calls `use(body, layout)` with the most that is known about the kernel's layout.
template <typename Use>
auto with_layout(const Kernel& kernel, const Grid& grid, const Use& use) {
  const auto choose = [&]<typename Body>(const Body& body) {
    if constexpr (requires { body.has_usual_layout(); }) {
      if (grid.may_specialise && grid.spilled == nullptr && body.has_usual_layout()) {
        if constexpr (std::is_same_v<Body, NormKernel>) {
          if (body.x.first.dtype == DType::f32) return use(body, UsualLayout<DType::f32>());
        }
        return use(body, UsualLayout<DType::bf16>());
      }
    }
    return use(body, AnyLayout());
  };
  return std::visit(choose, kernel);
}

cudaError_t launch(const Kernel& kernel, const Grid& grid, cudaStream_t stream);
// The first runs on every GPU, and the second only at compute capability 9.0.
cudaError_t launch_on_ampere(const TiledAttention& tiled, cudaStream_t stream);
cudaError_t launch_on_hopper(const TiledAttention& tiled, cudaStream_t stream);

}  // namespace mutoscope::cuda
