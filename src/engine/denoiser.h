#pragma once

#include <span>
#include <stdexcept>
#include <vector>
#include "engine/recipe.h"

namespace mutoscope {

// A sample, or a velocity: the video's stream, and then the audio's if there is one. Each is contiguous f32 on the
// host, in whatever layout the family's transformer likes. A plan has placeholders.
using Streams = std::vector<Tensor>;

// All that a family writes of sampling. The engine wraps it in guidance, ranks, LoRAs, reuse, progress and known
// latents.
class Denoiser {
 public:
  virtual ~Denoiser() = default;

  // Gives the velocity of `x` for each of these guidance passes, which are the same at every call. Progress runs to 1.
  virtual std::vector<Streams> velocities(const Streams& x, float timestep, std::span<const size_t> passes,
                                          const ProgressSink& progress) = 0;

  // A LoRA has changed the weights, which outdates whatever has been computed from them.
  virtual void on_new_weights() {}

  // Only a family that takes --cache-mode needs these two. They give the transformer's input, as rows on the device,
  // and what its first layer makes of some of those rows.
  virtual Tensor input_rows(const Streams& /*x*/) const { throw std::logic_error("this denoiser has no reuse"); }
  virtual Tensor embed(const Tensor& /*rows*/) const { throw std::logic_error("this denoiser has no reuse"); }
};

}  // namespace mutoscope
