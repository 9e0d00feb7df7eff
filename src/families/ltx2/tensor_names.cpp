#include "families/ltx2/tensor_names.h"

#include <array>
#include "adapters/prefixes.h"

namespace mutoscope::ltx2 {
namespace {

constexpr auto kSignatures = std::to_array<std::string_view>(
    {"patchify_proj.", "transformer_blocks.#.attn1.q_norm.", "transformer_blocks.#.audio_attn1.", "time_embed.emb.",
     "video_connector.", "video_embeddings_connector.", "video_text_proj_in.", "video_aggregate_embed."});
constexpr auto kRenames = std::to_array<Rename>({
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
constexpr auto kOwnLayers = std::to_array<std::string_view>({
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
    "keyframes_abs_pos_embedding!",
});
constexpr auto kCommonLayers = std::to_array<std::string_view>({
    "transformer_blocks.0.attn{1,2}.{to_q,to_k,to_v,to_out.0,norm_q,norm_k}",
    "transformer_blocks.0.{ff.net.0.proj,ff.net.2,scale_shift_table!}",
    "time_embed.{linear,emb.timestep_embedder.linear_1,emb.timestep_embedder.linear_2}",
    "{proj_in,proj_out,scale_shift_table!,caption_projection.linear_1,caption_projection.linear_2}",
});

}  // namespace

const TensorNames& tensor_names() {
  static constexpr TensorNames kNames{"LTX",      kSignatures,   kRenames,     {}, "transformer_blocks.",
                                      kOwnLayers, kCommonLayers, is_gemma_path};
  return kNames;
}

}  // namespace mutoscope::ltx2
