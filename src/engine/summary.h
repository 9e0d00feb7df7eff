#pragma once

#include "engine/recipe.h"

namespace mutoscope {

// "TITLE, 6 steps (2 high-noise, 4 low-noise), cfg 1, shift 5, euler, 832x480x81". Decoding has no job.
std::string summary_of(const Identity& identity, const Report& report, const Job* job);

}  // namespace mutoscope
