#pragma once

#include "model_files/model_folder.h"

namespace mutoscope {

// Turns the type "auto" into "int8" if most of the transformers' weights are stored as integers, since those are then
// multiplied as they are.
Options with_default_type(Options options, const ModelFolder& model);

}  // namespace mutoscope
