#pragma once

#include <span>
#include <stdexcept>
#include <vector>
#include "engine/recipe.h"

namespace mutoscope {

// Streams hold a sample or a velocity: first the video, then the audio if there is any. Each stream is contiguous f32
// on the host, in the layout that the family's transformer prefers. A plan has placeholders.
using Streams = std::vector<Tensor>;

// A Denoiser is the only part of sampling that a family writes. The engine adds guidance, ranks, LoRAs, reuse, progress
// and known latents.
class Denoiser {
 public:
  virtual ~Denoiser() = default;

  // The result has the velocity of `x` for each guidance pass. `passes` is the same at every call. Progress runs to 1.
  virtual std::vector<Streams> velocities(const Streams& x, float timestep, std::span<const size_t> passes,
                                          const ProgressSink& progress) = 0;

  // A LoRA has changed the weights, which outdates whatever has been computed from them.
  virtual void on_new_weights() {}

  // Only a family that takes --cache-mode needs these two methods. `input_rows` returns the transformer's input as rows
  // on the device, and `embed` applies the transformer's first layer to some of those rows.
  virtual Tensor input_rows(const Streams& /*x*/) const { throw std::logic_error("this denoiser has no reuse"); }
  virtual Tensor embed(const Tensor& /*rows*/) const { throw std::logic_error("this denoiser has no reuse"); }
};

}  // namespace mutoscope
