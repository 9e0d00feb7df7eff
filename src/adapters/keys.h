#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mutoscope {

// What one tensor of a LoRA is to its layer.
enum class Role : uint8_t {
  down,
  up,
  mid,
  embedding_down,
  embedding_up,
  up_bias,
  alpha,
  rank,
  magnitude,
  hada_1a,
  hada_1b,
  hada_1t,
  hada_2a,
  hada_2b,
  hada_2t,
  lokr_1,
  lokr_1a,
  lokr_1b,
  lokr_2,
  lokr_2a,
  lokr_2b,
  lokr_2t,
  weight_change,
  bias_change,
  modulation_change,
  new_weight,
  new_shape,
  unsupported,
};

// A key is a layer's name and a suffix. The longest suffix that fits wins.
struct Key {
  std::string layer;
  std::string suffix;
  Role role;
  std::string_view unsupported_kind;  // "OFT"
};

// Nothing if the suffix is unknown.
std::optional<Key> parse_key(std::string_view key);
// The suffix that ComfyUI reads for a role.
std::string_view suffix_of(Role role);

}  // namespace mutoscope
