#pragma once

#include <string>
#include <vector>

#include "formats/checkpoint.h"

// A quantised layer is several tensors of a file: its codes, their scales, and perhaps a marker that names the format.
namespace mutoscope {

// Moves what lies beside each quantised weight into that weight, which gets the shape of its values. It drops the
// tensors that only mark such a file or serve to round its activations, and refuses a packing that it doesn't know.
void fold_scales(Checkpoint& checkpoint);

// The names of all tensors that may lie beside this weight because it is quantised.
std::vector<std::string> side_tensor_names(const std::string& weight_name);
// Takes this weight's layer out of the header's list of quantised layers, if it is there.
void unmark_layer(Metadata& metadata, const std::string& weight_name);

}  // namespace mutoscope
