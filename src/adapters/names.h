#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "adapters/tensor_names.h"
#include "formats/checkpoint.h"

namespace mutoscope {

// Which of a layer's tensors.
enum class Leaf : uint8_t { weight, bias, modulation };

// ".weight"
std::string_view ending_of(Leaf leaf);

// Finds a checkpoint's tensors by the paths that LoRAs use. The names alone tell the family, and a checkpoint of no
// known family is found by its own names.
class ModelNames {
 public:
  ModelNames(const Checkpoint& checkpoint, const KnownNames& known);
  ModelNames(const std::vector<std::string>& names, const KnownNames& known);

  // It is null if the names tell none.
  const TensorNames* family() const { return family_; }
  // The tensors whose whole name is `path` in either spelling, with dots and underscores counted as equal. There are
  // several only if nothing tells them apart.
  std::vector<std::string> find(std::string_view path) const;
  // The same for one of a layer's tensors.
  std::vector<std::string> find(const std::string& layer, Leaf leaf) const;
  // A tensor's name as LoRAs give it.
  std::string spell(const std::string& name, Spelling spelling) const;
  // Whether this is a layer that only other models of the family have, so that a LoRA may well carry it to no
  // purpose.
  bool is_optional(std::string_view path) const;

 private:
  const TensorNames* family_ = nullptr;
  bool has_optional_layers_ = false;
  std::set<std::string> shared_paths_;  // that only their prefixes tell apart
  // By the underscored alias: the alias with its dots, and the name.
  std::multimap<std::string, std::pair<std::string, std::string>> aliases_;
};

}  // namespace mutoscope
