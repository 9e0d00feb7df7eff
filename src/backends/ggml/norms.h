#pragma once

#include "backends/backend.h"
#include "backends/ggml/math.h"

// These are Backend's operations of the same names. The fused ones work in f32 and round once, at their end.
namespace mutoscope::ggml {

void normalize(const Math& m, const Tensor& x, const Norm& norm, Activation activation, const Tensor& y);
void sum_squares(const Math& m, const Tensor& x, const Tensor& y);
void norm_modulate(const Math& m, const Tensor& x, const Norm& norm, const Tensor& shift, const Tensor& scale,
                   std::span<const Segment> segments, const Tensor& y);
void scale_shift(const Math& m, const Tensor& x, const Tensor& scale, const Tensor& shift, const Tensor& y);
void rms_rope(const Math& m, const Tensor& x, const RmsRope& options);
void split_rope(const Math& m, const Tensor& x, const SplitRope& options);

}  // namespace mutoscope::ggml
