#pragma once

#include <map>
#include <string>
#include <vector>

#include "formats/folder.h"
#include "formats/safetensors.h"

namespace mutoscope {

// The tensors of one network, from one file or from shards, in safetensors, perhaps compressed by zstd, in GGUF, or as
// torch.save writes them. The scales of quantised weights are part of those, and no tensors of their own.
struct Checkpoint {
  std::string name;  // what messages call it
  std::map<std::string, StoredTensor> tensors;
  std::map<std::string, Metadata> files;  // by path
  bool is_plain = true;                   // every file is uncompressed safetensors
  std::vector<File> sources;              // those files, as they were opened
};

// The contents decide the format, not the name.
Checkpoint open_checkpoint(const File& file);
Checkpoint open_shards(const Folder& folder, const File& index);
// Opens the weights in a folder that diffusers or transformers saved. Safetensors come before .bin files, and a
// .zst file stands in for a missing one.
Checkpoint open_checkpoint(const Folder& folder);

}  // namespace mutoscope
