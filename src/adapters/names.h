#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "formats/checkpoint.h"

namespace mutoscope {

// A family's makers and diffusers name the same tensors differently.
enum class Spelling : uint8_t { original, diffusers };

struct Family;

// Finds a checkpoint's tensors by the paths that adapters use. The names alone tell the family, and a checkpoint of no
// known family is found by its own names.
class ModelNames {
 public:
  explicit ModelNames(const Checkpoint& checkpoint);

  // "Wan", "LTX", or nothing.
  std::string_view family() const;
  // The tensors whose whole name is `path` in either spelling, with dots and underscores counted as equal. There are
  // several only if nothing tells them apart.
  std::vector<std::string> find(std::string_view path) const;
  // A tensor's name as adapters give it.
  std::string spell(const std::string& name, Spelling spelling) const;
  // Whether this is a layer that only other models of the family have, so that an adapter may well carry it to no
  // purpose.
  bool is_optional(std::string_view path) const;

 private:
  const Family* family_ = nullptr;
  bool has_optional_layers_ = false;
  std::set<std::string> shared_paths_;  // that only their prefixes tell apart
  // By the underscored alias: the alias with its dots, and the name.
  std::multimap<std::string, std::pair<std::string, std::string>> aliases_;
};

}  // namespace mutoscope
