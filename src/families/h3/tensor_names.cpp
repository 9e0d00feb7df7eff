#include "families/h3/tensor_names.h"

#include <array>

#include "adapters/prefixes.h"

namespace mutoscope::h3 {
namespace {

constexpr auto kSignatures =
    std::to_array<std::string_view>({"token_refiner.", "video_patch_proj.", "adaln_t_table", "blocks.#.attn.qkv_proj.",
                                     "blocks.#.adaln_proj.", "transformer_blocks.#.adaln_proj."});
constexpr auto kRenames = std::to_array<Rename>({
    {"^blocks", "^transformer_blocks"},
    {"^token_refiner.blocks", "^token_refiner.refiner_blocks"},
    {"^video_patch_proj", "^proj_in"},
    {"^audio_patch_proj", "^audio_proj_in"},
    {"^condition_proj", "^context_embedder"},
    {"^time_embedder.proj_in", "^time_embedder.linear_1"},
    {"^time_embedder.proj_out", "^time_embedder.linear_2"},
    {"^final_layer.norm", "^norm_out.norm"},
    {"^final_layer.adaln_proj.linear", "^norm_out.linear"},
    {"^final_layer.video_out", "^proj_out"},
    {"^final_layer.audio_out", "^audio_proj_out"},
    {"q_norm", "norm_q"},
    {"k_norm", "norm_k"},
    {"out_proj", "to_out.0"},
    {"mlp.fc1", "ff.net.0.proj"},
    {"mlp.fc2", "ff.net.2"},
});
constexpr auto kOwnLayers = std::to_array<std::string_view>({
    "transformer_blocks.0.{attn.qkv_proj,attn.to_gate_compress,adaln_proj.linear}",
    "token_refiner.refiner_blocks.0.attn.{qkv_proj,to_q,to_k,to_v,to_out.0,norm_q,norm_k}",
    "token_refiner.{refiner_blocks.0.ff.net.0.proj,refiner_blocks.0.ff.net.2,refiner_blocks.0.norm1,refiner_blocks.0."
    "norm2,final_norm}",
});
constexpr auto kCommonLayers = std::to_array<std::string_view>({
    "transformer_blocks.0.attn.{to_q,to_k,to_v,to_out.0,norm_q,norm_k}",
    "transformer_blocks.0.{ff.net.0.proj,ff.net.2,norm1,norm2}",
    "{proj_in,audio_proj_in,context_embedder,time_embedder.linear_1,time_embedder.linear_2}",
    "{norm_out.norm,norm_out.linear,proj_out,audio_proj_out}",
});

std::string explain_shape(std::string_view tensor, const Shape& in_lora, const Shape& in_model) {
  const bool is_modulation = tensor.ends_with("adaln_proj.linear.weight") || tensor.ends_with("norm_out.linear.weight");
  if (!is_modulation || in_lora.size() != 2 || in_model.size() != 2 || in_lora[0] != in_model[0]) return "";
  return in_lora[1] > in_model[1] ? "The LoRA changes the modulation of the whole transformer, and this one is pruned. "
                                    "Use the whole one, or the LoRA's version for pruned files"
                                  : "The LoRA changes the modulation of a pruned transformer, and this one is whole. "
                                    "Use the pruned one that it was trained on";
}

}  // namespace

const TensorNames& tensor_names() {
  static constexpr TensorNames kNames{.name = "MiniMax-H3",
                                      .signatures = kSignatures,
                                      .renames = kRenames,
                                      .own_layers = kOwnLayers,
                                      .common_layers = kCommonLayers,
                                      .is_text_encoder_path = is_gemma_path,
                                      .fused = {.qkv = "qkv_proj", .value_then_gate = "ff.net.0.proj", .head_dim = 128},
                                      .explain_shape = explain_shape};
  return kNames;
}

}  // namespace mutoscope::h3
