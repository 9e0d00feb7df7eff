#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "adapters/patching.h"
#include "formats/staging.h"

namespace mutoscope {

// Writes one checkpoint with patches in its weights. All other tensors keep their bytes, quantised ones too.
class Baker {
 public:
  using Patches = std::map<std::string, std::vector<Applied>>;  // by tensor, in order

  // The checkpoint and what the patches point to must outlive it. `adapters` are the files that they point into.
  // `threads` may be 0, for one on each core.
  Baker(Ops& ops, const Checkpoint& checkpoint, Patches patches, std::vector<File> adapters, int threads);

  int64_t changed_count() const { return std::ssize(patches_); }
  // Quantised tensors that are changed become f16, since rounding them again would lose much of the change.
  int64_t widened_count() const { return widened_count_; }
  int64_t tensor_count() const { return std::ssize(entries_); }
  int64_t bytes() const;

  // Writes the tensors of one of the checkpoint's files or, if `source` is empty, of all, in their stored order.
  void write(const std::string& source, const std::string& destination) const;
  // The index of its shards, without the scales that widened tensors no longer have.
  std::string updated_index(const File& index) const;

 private:
  class Lanes;
  struct Entry {
    TensorEntry written;
    StoredTensor stored;  // as it lies in its file, without its scales
    std::string source;
  };

  TensorEntry patched_entry(const std::string& name) const;
  Metadata metadata_of(const std::string& source) const;
  void write_patched(const TensorEntry& entry, const Lanes& lanes, OutputFile& output) const;

  Ops& ops_;
  const Checkpoint& checkpoint_;
  Patches patches_;
  std::vector<File> adapters_;
  int threads_;
  int64_t widened_count_ = 0;
  std::set<std::string> dropped_;
  std::vector<Entry> entries_;
};

void copy_bytes(Ops& ops, const File& file, size_t offset, size_t length, OutputFile& output);

}  // namespace mutoscope
