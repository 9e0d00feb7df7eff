#pragma once

#include "engine/recipe.h"

namespace mutoscope {

// The result reads like "TITLE, 6 steps (2 high-noise, 4 low-noise), cfg 1, shift 5, euler, 832x480x81". `job` is null
// when only decoding.
std::string summary_of(const Identity& identity, const Report& report, const Job* job);

}  // namespace mutoscope
