#pragma once

#include <set>
#include <string>
#include <vector>

#include "adapters/adapter_file.h"

// What a LoRA's own names tell, when no model is given.
namespace mutoscope {

// Every layer that a family's models have, in any block.
class FamilyLayers {
 public:
  explicit FamilyLayers(const TensorNames& family);

  // diffusers' name for the tensor that it changes. It is empty if the family has no such layer.
  std::string tensor_of(const Change& change) const;
  // Whether one of the LoRA's layers is this family's alone, or all of them are this family's.
  bool recognise(const AdapterFile& adapter) const;
  bool have_all_of(const AdapterFile& adapter) const;
  // Whether any of them could be.
  bool overlap(const AdapterFile& adapter) const;

 private:
  std::string tensor_in_block_zero(const Change& change) const;

  const TensorNames& family_;
  std::set<std::string> own_tensors_;
  ModelNames names_;
};

// It is null if the names tell none.
const TensorNames* family_of(const AdapterFile& adapter, const KnownNames& known);
// The same for several LoRAs. Throws an InputError if they are for different families.
const TensorNames* common_family_of(const std::vector<const AdapterFile*>& adapters, const KnownNames& known);

}  // namespace mutoscope
