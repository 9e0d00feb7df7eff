#pragma once

#include "backends/backend.h"
#include "backends/ggml/math.h"

// These are Backend's operations of the same names.
namespace mutoscope::ggml {

Tensor upload(const Math& m, const Tensor& host, DType dtype);
Tensor download(const Math& m, const Tensor& x, DType dtype);
// The copies are in ordinary memory, and return only when they are fetched. The result must not outlive the queue.
std::unique_ptr<Parked> park(Queue& queue, std::span<const Tensor> tensors);

}  // namespace mutoscope::ggml
