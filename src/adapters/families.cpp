#include "adapters/families.h"

#include <algorithm>
#include <array>

#include "adapters/prefixes.h"

namespace mutoscope {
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
constexpr auto kWanOwnLayers = std::to_array<std::string_view>({
    "blocks.0.ffn.net.{0.proj,2}",
    "condition_embedder.{text,time}_embedder.linear_{1,2}",
    "condition_embedder.time_proj",
    "condition_embedder.image_embedder.{norm1,norm2,ff.net.0.proj,ff.net.2,pos_embed!}",
});
constexpr auto kWanCommonLayers = std::to_array<std::string_view>({
    "blocks.0.attn{1,2}.{to_q,to_k,to_v,to_out.0,norm_q,norm_k}",
    "blocks.0.attn2.{add_k_proj,add_v_proj,norm_added_k}",
    "blocks.0.{norm2,scale_shift_table!}",
    "{patch_embedding,proj_out,scale_shift_table!}",
});

constexpr auto kLtxMarks = std::to_array<std::string_view>(
    {"patchify_proj.", "transformer_blocks.#.attn1.q_norm.", "transformer_blocks.#.audio_attn1.", "time_embed.emb.",
     "video_connector.", "video_embeddings_connector.", "video_text_proj_in.", "video_aggregate_embed."});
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
    {"^video_embeddings_connector.transformer_1d_blocks", "^video_connector.transformer_blocks"},
    {"^audio_embeddings_connector.transformer_1d_blocks", "^audio_connector.transformer_blocks"},
    {"^video_embeddings_connector", "^video_connector"},
    {"^audio_embeddings_connector", "^audio_connector"},
    {"^video_aggregate_embed", "^video_text_proj_in"},
    {"^audio_aggregate_embed", "^audio_text_proj_in"},
    {"scale_shift_table_a2v_ca_video", "video_a2v_cross_attn_scale_shift_table"},
    {"scale_shift_table_a2v_ca_audio", "audio_a2v_cross_attn_scale_shift_table"},
    {"q_norm", "norm_q"},
    {"k_norm", "norm_k"},
});
constexpr auto kLtxOwnLayers = std::to_array<std::string_view>({
    "transformer_blocks.0.{audio_attn1,audio_attn2,audio_to_video_attn,video_to_audio_attn}."
    "{to_q,to_k,to_v,to_out.0,to_gate_logits,norm_q,norm_k}",
    "transformer_blocks.0.attn{1,2}.to_gate_logits",
    "transformer_blocks.0.audio_ff.net.{0.proj,2}",
    "transformer_blocks.0.{audio,prompt,audio_prompt,video_a2v_cross_attn,audio_a2v_cross_attn}_scale_shift_table!",
    "{audio_time_embed,prompt_adaln,audio_prompt_adaln}.{linear,emb.timestep_embedder.linear_1,"
    "emb.timestep_embedder.linear_2}",
    "av_cross_attn_{video_scale_shift,audio_scale_shift,video_a2v_gate,audio_v2a_gate}."
    "{linear,emb.timestep_embedder.linear_1,emb.timestep_embedder.linear_2}",
    "audio_{proj_in,proj_out,scale_shift_table!,caption_projection.linear_1,caption_projection.linear_2}",
    "{video,audio}_connector.transformer_blocks.0.attn1.{to_q,to_k,to_v,to_out.0,to_gate_logits,norm_q,norm_k}",
    "{video,audio}_connector.{transformer_blocks.0.ff.net.0.proj,transformer_blocks.0.ff.net.2,learnable_registers!}",
    "{video,audio}_text_proj_in",
});
constexpr auto kLtxCommonLayers = std::to_array<std::string_view>({
    "transformer_blocks.0.attn{1,2}.{to_q,to_k,to_v,to_out.0,norm_q,norm_k}",
    "transformer_blocks.0.{ff.net.0.proj,ff.net.2,scale_shift_table!}",
    "time_embed.{linear,emb.timestep_embedder.linear_1,emb.timestep_embedder.linear_2}",
    "{proj_in,proj_out,scale_shift_table!,caption_projection.linear_1,caption_projection.linear_2}",
});

constexpr std::array kFamilies{
    Family{"Wan", kWanMarks, kWanRenames, kWanOptional, "", kWanOwnLayers, kWanCommonLayers, is_t5_path},
    Family{"LTX", kLtxMarks, kLtxRenames, {}, "transformer_blocks.", kLtxOwnLayers, kLtxCommonLayers, is_gemma_path}};

bool starts_like(std::string_view name, std::string_view mark) {
  const size_t hash = mark.find('#');
  if (!name.starts_with(mark.substr(0, hash))) return false;
  if (hash == std::string_view::npos) return true;
  const size_t after_number = name.find_first_not_of("0123456789", hash);
  return after_number != std::string_view::npos && name.substr(after_number).starts_with(mark.substr(hash + 1));
}

}  // namespace

std::string Family::translate(std::string_view bare_name, Spelling spelling) const {
  const auto from = spelling == Spelling::original ? &Rename::diffusers : &Rename::original;
  const auto to = spelling == Spelling::original ? &Rename::original : &Rename::diffusers;
  const auto unanchored = [](std::string_view parts) { return parts.substr(parts.starts_with('^') ? 1 : 0); };
  std::string result;
  for (size_t start = 0; start < bare_name.size();) {
    const std::string_view rest = bare_name.substr(start);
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

bool Family::is_marked_by(std::string_view bare_name) const {
  return std::ranges::any_of(marks, [bare_name](std::string_view mark) { return starts_like(bare_name, mark); });
}

std::span<const Family> families() { return kFamilies; }

}  // namespace mutoscope
