#pragma once

#include "sampling/samplers.h"

namespace mutoscope {

void unipc_step(const SamplerCall& call, SamplerState& state);

}  // namespace mutoscope
