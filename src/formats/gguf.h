#pragma once

#include "formats/safetensors.h"

namespace mutoscope {

bool is_gguf(const File& file);
// Reads the header alone, and checks its claims against the file. Shapes are PyTorch's, with the converters' reshaping
// undone. Metadata that is not a string is given as JSON.
Safetensors read_gguf(const File& file);

}  // namespace mutoscope
