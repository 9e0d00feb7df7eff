#pragma once

#include <map>
#include <string>

#include "formats/folder.h"
#include "formats/safetensors.h"

namespace mutoscope {

// The tensors of one network, from one file or from shards, in safetensors or as torch.save writes them.
struct Checkpoint {
  std::string name;  // what messages call it
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, Metadata> files;  // by path
  bool from_torch = false;
};

// The contents decide the format, not the name.
Checkpoint open_checkpoint(const File& file);
Checkpoint open_shards(const Folder& folder, const File& index);
// Opens the weights in a folder that diffusers or transformers saved. Safetensors come before .bin files.
Checkpoint open_checkpoint(const Folder& folder);

}  // namespace mutoscope
