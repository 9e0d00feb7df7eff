#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

// What a family of models calls its transformer's tensors.
namespace mutoscope {

// Upstream and diffusers name the same tensors differently.
enum class Spelling : uint8_t { original, diffusers };

// Whole parts of a name, between dots. One that starts with ^ counts only at the start, and the first that fits wins.
struct Rename {
  std::string_view original;
  std::string_view diffusers;
};

struct TensorNames {
  // A name that already has the spelling comes back as it is.
  std::string translate(std::string_view bare_name, Spelling spelling) const;
  // Whether a checkpoint with a tensor of this name must be of the family.
  bool is_signature(std::string_view bare_name) const;

  std::string_view name;
  std::span<const std::string_view> signatures;  // Only this family's names start so. A # stands for any number.
  std::span<const Rename> renames;
  std::span<const std::string_view> optional_layers;
  std::string_view short_blocks;  // what a LoRA's "blocks." stands for, if not itself
  // All of its layers, as diffusers names them in block 0. {a,b} stands for each of a and b, and ! ends a table's name.
  std::span<const std::string_view> own_layers;
  std::span<const std::string_view> common_layers;  // which diffusers' other models have too
  bool (*is_text_encoder_path)(std::string_view);
};

// Those of all the families that have any.
using KnownNames = std::vector<const TensorNames*>;

}  // namespace mutoscope
