#pragma once

#include <cuda_runtime_api.h>

#include <variant>

#include "backends/cuda/kernels/rotations.h"

namespace mutoscope::cuda {

using Kernel = std::variant<CombineKernel, ScaleShiftKernel, ProductKernel, NormKernel, SoftmaxKernel, RmsRopeKernel,
                            SplitRopeKernel>;

cudaError_t launch(const Kernel& kernel, const Grid& grid, cudaStream_t stream);

}  // namespace mutoscope::cuda
