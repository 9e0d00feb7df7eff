#pragma once

#include <string>

#include "core/tensor.h"
#include "formats/file.h"

namespace mutoscope {

// One f16, f32 or f64 array of a file that numpy.savez or savez_compressed wrote, as a new f32 tensor.
Tensor read_npz(const File& file, const std::string& name);

}  // namespace mutoscope
