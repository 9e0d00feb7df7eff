#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <string>

#include "core/tensor.h"

namespace mutoscope {

// Draws what torch.randn draws from torch.Generator("cpu").manual_seed(seed), so that a seed means the same video here
// as in diffusers.
class Noise {
 public:
  // PyTorch's generator also uses only the low 32 bits.
  explicit Noise(uint64_t seed) : engine_(static_cast<uint32_t>(seed)) {}

  // f32, on the host.
  Tensor normal(Shape shape);
  // The generator moves on as if `normal` had drawn this many values. The count is a multiple of 16.
  void skip(int64_t count) { engine_.discard(count); }

  // `with_state` gives a generator that goes on as the one whose `state` this was. The result is nullopt for other
  // text.
  std::string state() const;
  static std::optional<Noise> with_state(const std::string& state);

 private:
  float uniform_float();
  double uniform_double();
  float one_normal();

  std::mt19937 engine_;
  std::optional<double> spare_;
};

}  // namespace mutoscope
