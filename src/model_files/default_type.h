#pragma once

#include "model_files/model_folder.h"

namespace mutoscope {

// The type "auto" becomes "int8" if most of the transformers' weights are stored as integers, since matmuls then use
// them as they are.
Options with_default_type(Options options, const ModelFolder& model);

}  // namespace mutoscope
