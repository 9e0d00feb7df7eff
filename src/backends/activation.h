#pragma once

#include <cstdint>

namespace mutoscope {

enum class Activation : uint8_t { none, gelu_tanh, silu, relu };

}  // namespace mutoscope
