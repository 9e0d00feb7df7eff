#pragma once

#include "backends/backend.h"
#include "backends/cuda/runtime.h"

namespace mutoscope::cuda {

// This is Backend::park.
std::unique_ptr<Parked> park(Device& device, std::span<const Tensor> tensors);

}  // namespace mutoscope::cuda
