#include "families/wan/tensor_names.h"

#include <array>
#include "adapters/prefixes.h"

namespace mutoscope::wan {
namespace {

constexpr auto kSignatures =
    std::to_array<std::string_view>({"blocks.#.cross_attn.q.", "blocks.#.self_attn.q.", "blocks.#.ffn.0.",
                                     "blocks.#.attn1.to_q.", "blocks.#.ffn.net."});
constexpr auto kRenames = std::to_array<Rename>({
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
    {"before_proj", "proj_in"},
    {"after_proj", "proj_out"},
});
// Popular speed-up LoRAs carry the image-to-video layers.
constexpr auto kOptional = std::to_array<std::string_view>(
    {"k_img", "v_img", "img_emb", "add_k_proj", "add_v_proj", "norm_added_k", "image_embedder"});
constexpr auto kOwnLayers = std::to_array<std::string_view>({
    "blocks.0.ffn.net.{0.proj,2}",
    "condition_embedder.{text,time}_embedder.linear_{1,2}",
    "condition_embedder.time_proj",
    "condition_embedder.image_embedder.{norm1,norm2,ff.net.0.proj,ff.net.2,pos_embed!}",
    "vace_patch_embedding",
    "vace_blocks.0.attn{1,2}.{to_q,to_k,to_v,to_out.0,norm_q,norm_k}",
    "vace_blocks.0.{ffn.net.0.proj,ffn.net.2,norm2,proj_in,proj_out,scale_shift_table!}",
});
constexpr auto kCommonLayers = std::to_array<std::string_view>({
    "blocks.0.attn{1,2}.{to_q,to_k,to_v,to_out.0,norm_q,norm_k}",
    "blocks.0.attn2.{add_k_proj,add_v_proj,norm_added_k}",
    "blocks.0.{norm2,scale_shift_table!}",
    "{patch_embedding,proj_out,scale_shift_table!}",
});

}  // namespace

const TensorNames& tensor_names() {
  static constexpr TensorNames kNames{"Wan", kSignatures, kRenames,      kOptional,
                                      "",    kOwnLayers,  kCommonLayers, is_t5_path};
  return kNames;
}

}  // namespace mutoscope::wan
