#pragma once

#include "engine/recipe.h"

namespace mutoscope::h3 {

// It refuses a transformer that is for the other task, and gives a turbo LoRA its steps and its shift.
Identity identify(const ModelFolder& model, std::span<const LabelledLora> loras, Request& request);

}  // namespace mutoscope::h3
