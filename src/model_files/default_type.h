#pragma once

#include "model_files/model_folder.h"

namespace mutoscope {

// The result is i8 or f8_e4m3 if most of the transformers' weights are stored as integers or in fp8.
std::optional<DType> stored_eight_bit_format(const ModelFolder& model);

}  // namespace mutoscope
