#include "adapters/names.h"

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "adapters/keys.h"
#include "core/text.h"

namespace mutoscope {

namespace {

// Whole parts of a name, between dots. One that starts with ^ counts only at the start, and the first that fits wins.
struct Rename {
  std::string_view original;
  std::string_view diffusers;
};

}  // namespace

struct Family {
  std::string_view name;
  std::span<const std::string_view> marks;  // how names start that only this family has, with # for any number
  std::span<const Rename> renames;
  std::span<const std::string_view> optional_layers;
  std::string_view short_blocks;  // what an adapter's "blocks." stands for, if not itself
};

namespace {

constexpr auto kWanMarks =
    std::to_array<std::string_view>({"blocks.#.cross_attn.q.", "blocks.#.self_attn.q.", "blocks.#.ffn.0.",
                                     "blocks.#.attn1.to_q.", "blocks.#.ffn.net."});
constexpr auto kWanRenames = std::to_array<Rename>({
    {"^head.modulation", "^scale_shift_table"},
    {"^head.head", "^proj_out"},
    {"^text_embedding.0", "^condition_embedder.text_embedder.linear_1"},
    {"^text_embedding.2", "^condition_embedder.text_embedder.linear_2"},
    {"^time_embedding.0", "^condition_embedder.time_embedder.linear_1"},
    {"^time_embedding.2", "^condition_embedder.time_embedder.linear_2"},
    {"^time_projection.1", "^condition_embedder.time_proj"},
    {"^img_emb.proj.0", "^condition_embedder.image_embedder.norm1"},
    {"^img_emb.proj.1", "^condition_embedder.image_embedder.ff.net.0.proj"},
    {"^img_emb.proj.3", "^condition_embedder.image_embedder.ff.net.2"},
    {"^img_emb.proj.4", "^condition_embedder.image_embedder.norm2"},
    {"^img_emb.emb_pos", "^condition_embedder.image_embedder.pos_embed"},
    {"self_attn", "attn1"},
    {"cross_attn", "attn2"},
    {"q", "to_q"},
    {"k", "to_k"},
    {"v", "to_v"},
    {"o", "to_out.0"},
    {"k_img", "add_k_proj"},
    {"v_img", "add_v_proj"},
    {"norm_k_img", "norm_added_k"},
    {"ffn.0", "ffn.net.0.proj"},
    {"ffn.2", "ffn.net.2"},
    {"norm3", "norm2"},
    {"modulation", "scale_shift_table"},
});
// Popular speed-up adapters carry the image-to-video layers.
constexpr auto kWanOptional = std::to_array<std::string_view>(
    {"k_img", "v_img", "img_emb", "add_k_proj", "add_v_proj", "norm_added_k", "image_embedder"});

constexpr auto kLtxMarks = std::to_array<std::string_view>(
    {"patchify_proj.", "transformer_blocks.#.attn1.q_norm.", "transformer_blocks.#.audio_attn1.", "time_embed.emb."});
constexpr auto kLtxRenames = std::to_array<Rename>({
    {"^patchify_proj", "^proj_in"},
    {"^audio_patchify_proj", "^audio_proj_in"},
    {"^adaln_single", "^time_embed"},
    {"^audio_adaln_single", "^audio_time_embed"},
    {"^prompt_adaln_single", "^prompt_adaln"},
    {"^audio_prompt_adaln_single", "^audio_prompt_adaln"},
    {"^av_ca_video_scale_shift_adaln_single", "^av_cross_attn_video_scale_shift"},
    {"^av_ca_audio_scale_shift_adaln_single", "^av_cross_attn_audio_scale_shift"},
    {"^av_ca_a2v_gate_adaln_single", "^av_cross_attn_video_a2v_gate"},
    {"^av_ca_v2a_gate_adaln_single", "^av_cross_attn_audio_v2a_gate"},
    {"scale_shift_table_a2v_ca_video", "video_a2v_cross_attn_scale_shift_table"},
    {"scale_shift_table_a2v_ca_audio", "audio_a2v_cross_attn_scale_shift_table"},
    {"q_norm", "norm_q"},
    {"k_norm", "norm_k"},
});

constexpr std::array kFamilies{Family{"Wan", kWanMarks, kWanRenames, kWanOptional, ""},
                               Family{"LTX", kLtxMarks, kLtxRenames, {}, "transformer_blocks."}};

bool starts_like(std::string_view name, std::string_view mark) {
  const size_t hash = mark.find('#');
  if (!name.starts_with(mark.substr(0, hash))) return false;
  if (hash == std::string_view::npos) return true;
  const size_t after_number = name.find_first_not_of("0123456789", hash);
  return after_number != std::string_view::npos && name.substr(after_number).starts_with(mark.substr(hash + 1));
}

const Family* family_of(const Checkpoint& checkpoint) {
  for (const auto& [name, tensor] : checkpoint.tensors) {
    for (const Family& family : kFamilies) {
      const auto is_marked = [&](std::string_view mark) { return starts_like(without_prefix(name), mark); };
      if (std::ranges::any_of(family.marks, is_marked)) return &family;
    }
  }
  return nullptr;
}

// A name that already has the spelling comes back as it is.
std::string translate(std::string_view name, std::span<const Rename> renames, Spelling spelling) {
  const auto from = spelling == Spelling::original ? &Rename::diffusers : &Rename::original;
  const auto to = spelling == Spelling::original ? &Rename::original : &Rename::diffusers;
  const auto unanchored = [](std::string_view parts) { return parts.substr(parts.starts_with('^') ? 1 : 0); };
  std::string result;
  for (size_t start = 0; start < name.size();) {
    const std::string_view rest = name.substr(start);
    const auto rename = std::ranges::find_if(renames, [&](const Rename& candidate) {
      const std::string_view parts = unanchored(candidate.*from);
      const bool whole = rest.starts_with(parts) && (rest.size() == parts.size() || rest[parts.size()] == '.');
      return whole && (start == 0 || !(candidate.*from).starts_with('^'));
    });
    const std::string_view taken =
        rename == renames.end() ? rest.substr(0, rest.find('.')) : unanchored((*rename).*from);
    result.append(start == 0 ? "" : ".").append(rename == renames.end() ? taken : unanchored((*rename).*to));
    start += taken.size() + 1;
  }
  return result;
}

}  // namespace

ModelNames::ModelNames(const Checkpoint& checkpoint) : family_(family_of(checkpoint)) {
  std::set<std::string_view> paths;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (!paths.insert(without_prefix(name)).second) shared_paths_.emplace(without_prefix(name));
    has_optional_layers_ = has_optional_layers_ || is_optional(name);
  }
  for (const auto& [name, tensor] : checkpoint.tensors) {
    std::set<std::string> aliases{name, std::string(without_prefix(name)), spell(name, Spelling::original),
                                  spell(name, Spelling::diffusers)};
    const std::string_view blocks = family_ == nullptr ? "" : family_->short_blocks;
    for (const std::string& alias : std::set(aliases)) {
      if (!blocks.empty() && alias.starts_with(blocks)) aliases.insert("blocks." + alias.substr(blocks.size()));
    }
    for (const std::string& alias : aliases) aliases_.emplace(underscored(alias), std::pair(alias, name));
  }
}

std::string_view ModelNames::family() const { return family_ == nullptr ? "" : family_->name; }

std::vector<std::string> ModelNames::find(std::string_view path) const {
  std::set<std::string> alike;
  std::set<std::string> same;
  for (auto [entry, end] = aliases_.equal_range(underscored(path)); entry != end; ++entry) {
    const auto& [alias, name] = entry->second;
    if (name == path) return {name};
    alike.insert(name);
    if (alias == path) same.insert(name);
  }
  return same.empty() ? std::vector(alike.begin(), alike.end()) : std::vector(same.begin(), same.end());
}

std::string ModelNames::spell(const std::string& name, Spelling spelling) const {
  if (family_ != nullptr) return translate(without_prefix(name), family_->renames, spelling);
  // In a language model, "model." is part of the path, and the head lies outside it.
  const std::string_view path = without_prefix(name);
  const bool keeps_prefix =
      name.substr(0, name.size() - path.size()) == "model." || shared_paths_.contains(std::string(path));
  return keeps_prefix ? name : std::string(path);
}

bool ModelNames::is_optional(std::string_view path) const {
  if (family_ == nullptr || has_optional_layers_) return false;
  const auto has_part = [](std::string_view name, std::string_view layer) {
    return concat("_", underscored(name), "_").find(concat("_", layer, "_")) != std::string::npos;
  };
  return std::ranges::any_of(family_->optional_layers, [&](std::string_view layer) { return has_part(path, layer); });
}

}  // namespace mutoscope
