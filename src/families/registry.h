#pragma once

#include "model_files/family.h"

namespace mutoscope {

Families all_families();

}  // namespace mutoscope
