#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"

// What a family of models calls its transformer's tensors.
namespace mutoscope {

// Upstream and diffusers name the same tensors differently.
enum class Spelling : uint8_t { original, diffusers };

// Whole parts of a name, between dots. One that starts with ^ counts only at the start, and the first that fits wins.
struct Rename {
  std::string_view original;
  std::string_view diffusers;
};

// Upstream may fuse layers differently from diffusers. See fused_rows.h.
struct FusedLayers {
  std::string_view qkv;              // This layer of upstream's holds diffusers' to_q, to_k and to_v.
  std::string_view value_then_gate;  // This layer of diffusers' has its halves the other way round than upstream's.
  int64_t head_dim = 0;              // This is the published size, for when no model is given.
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
  FusedLayers fused;
  // This hook says why a LoRA of the family may have this other shape for a tensor, or returns an empty text.
  std::string (*explain_shape)(std::string_view tensor, const Shape& in_lora, const Shape& in_model) = nullptr;
};

// Those of all the families that have any.
using KnownNames = std::vector<const TensorNames*>;

}  // namespace mutoscope
