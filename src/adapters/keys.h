#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mutoscope {

// What one tensor of an adapter is to its layer.
enum class Role : uint8_t {
  down,
  up,
  mid,
  embedding_down,
  embedding_up,
  up_bias,
  alpha,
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

// A key is a prefix, a path and a suffix. The longest prefix and suffix that fit win.
struct Key {
  std::string prefix;
  std::string path;
  std::string suffix;
  Role role;
  std::string_view unsupported_kind;  // "OFT"
};

// Nothing if the suffix is unknown.
std::optional<Key> parse_key(std::string_view key);
// Checkpoints carry the same prefixes.
std::string_view without_prefix(std::string_view name);
// Whether the paths after this prefix have underscores where their dots were.
bool hides_dots(std::string_view prefix, std::string_view path);
bool is_text_encoder_layer(std::string_view prefix, std::string_view path);
// The suffix that ComfyUI reads for a role.
std::string_view suffix_of(Role role);
// Paths are compared in this form, since trainers turn dots into underscores and no one can turn them back.
std::string underscored(std::string_view path);

}  // namespace mutoscope
