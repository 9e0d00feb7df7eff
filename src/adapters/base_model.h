#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "adapters/model_match.h"
#include "formats/checkpoint.h"

namespace mutoscope {

// What the LoRA tools take as a model: its files, and the networks in them that LoRAs can change.
struct BaseModel {
  // A file of weights, or its shards.
  struct Source {
    std::string subfolder;  // within the model's folder
    Checkpoint checkpoint;
    bool has_own_folder = true;  // false for a file that lies among other parts' files
  };

  struct Network {
    NetworkKind kind;
    size_t source;
    Checkpoint checkpoint;
    // The source's name for each tensor. It is empty if the names are the same.
    std::map<std::string, std::string> stored_names;
  };

  // Takes a file of weights, an index of shards, or a folder of either for one transformer of any architecture. A
  // diffusers pipeline has its networks in subfolders.
  static BaseModel open(const std::string& path);
  static BaseModel open(const Folder& folder);

  // Adds a source that holds just this network.
  void add(NetworkKind kind, Source source);
  // The same for one in a subfolder, unless that has no readable weights. A model may come without its text networks.
  void add_if_readable(NetworkKind kind, const Folder& own, const std::string& subfolder);
  // It is null if the model lacks that network.
  const Network* find(NetworkKind kind) const;
  // The model must outlive it.
  ModelMatcher matcher(const KnownNames& known) const;
  std::vector<std::string> files() const;

  std::string name;               // what messages call it
  std::optional<Folder> folder;   // absent for a single file
  bool is_only_an_index = false;  // it was named by that, so the rest of the folder may be anything
  std::vector<Source> sources;
  std::vector<Network> networks;
};

}  // namespace mutoscope
