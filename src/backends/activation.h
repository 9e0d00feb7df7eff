#pragma once

#include <cstdint>

namespace mutoscope {

enum class Activation : uint8_t {
  none,
  gelu_tanh,
  silu,
  relu,
  twice_sigmoid,  // a gate that is 1 at rest
  sine_squared,
  gelu_erf,
  tanh
};

}  // namespace mutoscope
