#include "adapters/keys.h"

#include <algorithm>
#include <array>

namespace mutoscope {
namespace {

struct Suffix {
  std::string_view text;
  Role role;
  bool named = false;  // PEFT may put an adapter's name, such as ".default", after it
  std::string_view unsupported_kind;
};

// Each may be followed by ".weight". A role's first suffix is the one that is written.
constexpr auto kSuffixes = std::to_array<Suffix>({
    {".lora_A", Role::down, true},
    {".lora_B", Role::up, true},
    {".lora_down", Role::down},
    {".lora_up", Role::up},
    {".lora.down", Role::down},
    {".lora.up", Role::up},
    {"_lora.down", Role::down},
    {"_lora.up", Role::up},
    {".lora_linear_layer.down", Role::down},
    {".lora_linear_layer.up", Role::up},
    {".down", Role::down},
    {".up", Role::up},
    {".lora_mid", Role::mid},
    {".lora_embedding_A", Role::embedding_down, true},
    {".lora_embedding_B", Role::embedding_up, true},
    {".alpha", Role::alpha},
    {".lora_alpha", Role::alpha, true},
    {".lora_rank", Role::rank, true},
    {".dora_scale", Role::magnitude},
    {".lora_magnitude_vector", Role::magnitude, true},
    {".hada_w1_a", Role::hada_1a, true},
    {".hada_w1_b", Role::hada_1b, true},
    {".hada_t1", Role::hada_1t, true},
    {".hada_w2_a", Role::hada_2a, true},
    {".hada_w2_b", Role::hada_2b, true},
    {".hada_t2", Role::hada_2t, true},
    {".lokr_w1", Role::lokr_1, true},
    {".lokr_w1_a", Role::lokr_1a, true},
    {".lokr_w1_b", Role::lokr_1b, true},
    {".lokr_w2", Role::lokr_2, true},
    {".lokr_w2_a", Role::lokr_2a, true},
    {".lokr_w2_b", Role::lokr_2b, true},
    {".lokr_t2", Role::lokr_2t, true},
    {".diff", Role::weight_change},
    {".w_norm", Role::weight_change},
    {".diff_b", Role::bias_change},
    {".b_norm", Role::bias_change},
    {".diff_m", Role::modulation_change},
    {".set_weight", Role::new_weight},
    {".reshape_weight", Role::new_shape},
    {".oft_blocks", Role::unsupported, false, "OFT"},
    {".oft_R", Role::unsupported, true, "OFT"},
    {".boft_R", Role::unsupported, true, "OFT"},
    {".a1", Role::unsupported, false, "GLoRA"},
    {".a2", Role::unsupported, false, "GLoRA"},
    {".b1", Role::unsupported, false, "GLoRA"},
    {".b2", Role::unsupported, false, "GLoRA"},
    {".ia3_l", Role::unsupported, true, "IA3"},
});

const Suffix* longest_suffix(std::string_view stem, bool before_a_name) {
  const Suffix* longest = nullptr;
  for (const Suffix& suffix : kSuffixes) {
    const bool fits = stem.ends_with(suffix.text) && (suffix.named || !before_a_name);
    if (fits && (longest == nullptr || suffix.text.size() > longest->text.size())) longest = &suffix;
  }
  return longest;
}

}  // namespace

std::optional<Key> parse_key(std::string_view key) {
  const bool is_bias = key.ends_with(".bias");
  std::string_view stem = is_bias || key.ends_with(".weight") ? key.substr(0, key.rfind('.')) : key;
  const std::string_view before_name = stem.substr(0, stem.rfind('.'));
  const Suffix* suffix = longest_suffix(before_name, true);
  if (suffix != nullptr) stem = before_name;
  if (suffix == nullptr) suffix = longest_suffix(stem, false);
  if (suffix == nullptr || (is_bias && suffix->text != ".lora_B")) return std::nullopt;

  if (suffix->unsupported_kind == "GLoRA" && !key.ends_with(".weight")) return std::nullopt;  // models have a b1 too
  stem.remove_suffix(suffix->text.size());
  return Key{.layer = std::string(stem),
             .suffix = std::string(key.substr(stem.size())),
             .role = is_bias ? Role::up_bias : suffix->role,
             .unsupported_kind = suffix->unsupported_kind};
}

std::string_view suffix_of(Role role) { return std::ranges::find(kSuffixes, role, &Suffix::role)->text; }

}  // namespace mutoscope
