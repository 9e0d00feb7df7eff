#pragma once

#include "layers/feed_forward.h"

namespace mutoscope {

// diffusers' linear_1 and linear_2.
FeedForward embedder(const Scope& scope, int64_t in, int64_t width, Activation activation,
                     const LinearOptions& options);

// f32 [1, width] of cosines and then sines, with each angle multiplied by `stretch`.
Tensor sinusoid(const Ops& ops, float timestep, int64_t width, float stretch = 1);

}  // namespace mutoscope
