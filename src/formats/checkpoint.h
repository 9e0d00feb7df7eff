#pragma once

#include <map>
#include <string>

#include "formats/folder.h"
#include "formats/safetensors.h"

namespace mutoscope {

// The tensors of one network, from one safetensors file or from shards.
struct Checkpoint {
  std::string name;  // what messages call it
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, Metadata> files;  // by path
};

Checkpoint open_checkpoint(const File& file);
Checkpoint open_shards(const Folder& folder, const File& index);
// Opens the weights in a folder that diffusers or transformers saved.
Checkpoint open_checkpoint(const Folder& folder);

}  // namespace mutoscope
