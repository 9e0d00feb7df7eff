#pragma once

#include <map>
#include <string>
#include <vector>

#include "adapters/adapter_file.h"
#include "adapters/fused_rows.h"
#include "adapters/names.h"
#include "weights/layout.h"

namespace mutoscope {

// A change, placed on a checkpoint's tensor. It is partial where Q, K and V are fused on one side only.
struct Patch {
  Change change;
  RowMap rows;  // from the delta's to the tensor's
  bool partial = false;
};

// How a LoRA lands on a checkpoint.
struct Match {
  std::map<std::string, std::vector<Patch>> patches;  // by tensor, in order
};

// Matches LoRAs, in the order in which they apply, to one checkpoint, which must outlive it.
class Matcher {
 public:
  Matcher(const Checkpoint& checkpoint, const KnownNames& known) : checkpoint_(checkpoint), names_(checkpoint, known) {}

  const ModelNames& names() const { return names_; }
  // Adds one of the LoRA's changes to `match`, or returns false if the checkpoint has no such layer. Throws an
  // InputError if the shapes differ.
  bool place(const AdapterFile& adapter, const Change& change, Match& match);
  // With what reshape_weight has made of it so far.
  const Shape& shape_of(const std::string& tensor) const;

 private:
  struct Target {
    std::string tensor;
    // Which third, or -1 for all.
    int64_t third_of_tensor = -1;
    int64_t third_of_delta = -1;
  };

  std::string find(const AdapterFile& adapter, const std::string& path, Leaf leaf) const;
  std::vector<Target> targets_of(const AdapterFile& adapter, const Change& change) const;
  Patch patch_for(const AdapterFile& adapter, const Change& change, const Target& target);

  const Checkpoint& checkpoint_;
  ModelNames names_;
  std::map<std::string, Shape> grown_;
};

// A DoRA over columns needs all of a layer's rows at once, so this refuses one that would land on `rows` of them.
void refuse_cut_dora(const AdapterFile& adapter, const Change& change, int64_t rows);
bool fits(const Delta& delta, const Shape& wanted);
// "'a', 'b' and 3 more"
std::string first_few(const std::vector<std::string>& names);

}  // namespace mutoscope
