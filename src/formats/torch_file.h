#pragma once

#include <array>
#include <map>
#include <string>

#include "formats/safetensors.h"

namespace mutoscope {

// What people call such files. The contents decide how one is read.
constexpr auto kTorchEndings = std::to_array<std::string_view>({".pt", ".pth", ".bin", ".ckpt"});

// Whether it starts as torch.save's files do, now or before torch 1.6.
bool is_torch_file(const File& file);

// The tensors of the file's state dict, which is its top level or else lies under a well-known key. They stay mapped,
// except those that are compressed or not contiguous. Nothing in the file is run.
std::map<std::string, StoredTensor> read_torch_file(const File& file);

}  // namespace mutoscope
