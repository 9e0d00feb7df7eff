#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/checkpoint.h"

namespace mutoscope {

// What the adapter tools take as a model: a file of weights, an index of shards, a folder of either, or a diffusers
// pipeline, of which the transformers count.
struct BaseModel {
  static BaseModel open(const std::string& path);
  static BaseModel open(const Folder& folder);

  const Checkpoint& checkpoint() const { return networks.front().checkpoint; }
  std::vector<std::string> files() const;

  struct Network {
    std::string subfolder;  // empty unless it is part of a pipeline
    Checkpoint checkpoint;
  };

  std::optional<Folder> folder;  // absent for a single file
  std::vector<Network> networks;
};

}  // namespace mutoscope
