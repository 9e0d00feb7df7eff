// This file defines the NetworkFormats of Qwen3-VL: its language model and its vision tower.

#include <algorithm>
#include <cstring>

#include "core/text.h"
#include "model_files/network_format.h"

namespace mutoscope::parts {
namespace {

bool has_name_with(const Checkpoint& whole, std::initializer_list<std::string_view> texts) {
  return std::ranges::any_of(whole.tensors, [&](const auto& entry) {
    return std::ranges::any_of(texts,
                               [&](std::string_view text) { return entry.first.find(text) != std::string::npos; });
  });
}

// Qwen3-VL's layers are named like Qwen3's and nearly like Gemma's. It is known by its tower, by its place in a larger
// model, by GGUF's metadata, or by being cut off after 50 layers, as text encoders are.
bool holds_qwen3_vl(const Checkpoint& whole) {
  if (has_name_with(whole, {"pre_feedforward_layernorm", "post_ffw_norm", "mlp.gate.", "ffn_gate_inp"})) return false;
  const auto says_so = [](const auto& file) {
    return file.second.contains("general.architecture") && file.second.at("general.architecture") == "qwen3vl";
  };
  return has_name_with(whole, {"merger.linear_fc1.", "language_model."}) || std::ranges::any_of(whole.files, says_so) ||
         (has_name_with(whole, {"layers.49.", "blk.49."}) && !has_name_with(whole, {"layers.50.", "blk.50."}));
}

void rename_qwen(Checkpoint& weights) {
  if (!has(weights, "blk")) return;
  rename_gguf_decoder(weights);
  rename(weights, {{"ffn_norm", "post_attention_layernorm"}});
}

// The depth is not measured, so that a file which is cut off still fits its whole model's config.
Config published_qwen(const Checkpoint& weights) {
  return {{"rope_theta", 5e6}, {"num_hidden_layers", count_of(weights, "layers")}};
}

Config measure_qwen(const Checkpoint& weights, const Config& stated) {
  const int64_t head_dim = length_of(weights, "layers.0.self_attn.q_norm.weight", 0);
  const int64_t width = length_of(weights, "layers.0.input_layernorm.weight", 0);
  const std::string up = "layers.0.mlp.up_proj.weight";
  int64_t hidden = length_of(weights, up, 0);
  if (const int64_t own = stated_size(stated, "intermediate_size");
      own > 0 && weights.tensors.at(up).is_padded_from({own, width}))
    hidden = own;
  return {{"model_type", "qwen3_vl_text"},
          {"vocab_size", length_of(weights, "embed_tokens.weight", 0)},
          {"hidden_size", width},
          {"head_dim", head_dim},
          {"num_attention_heads", length_of(weights, "layers.0.self_attn.q_proj.weight", 0) / head_dim},
          {"num_key_value_heads", length_of(weights, "layers.0.self_attn.k_proj.weight", 0) / head_dim},
          {"intermediate_size", hidden}};
}

// llama.cpp keeps a filter for each of a patch's two frames.
void join_patch_filters(Checkpoint& weights) {
  const auto first = weights.tensors.extract("patch_embed.proj.weight");
  const auto second = weights.tensors.extract("patch_embed.proj.weight.1");
  if (first.empty() || first.mapped().shape.size() != 4 || first.mapped().shape != second.mapped().shape)
    second.mapped().file.refuse("has a damaged patch embedding. Download it again");
  Shape shape = first.mapped().shape;
  shape.insert(shape.begin() + 2, 2);
  const Tensor filter = Tensor::empty(shape);
  copy_elements(first.mapped().values(), filter.select(2, 0));
  copy_elements(second.mapped().values(), filter.select(2, 1));
  const auto fill = [&filter](std::byte* to) { std::memcpy(to, filter.data(), filter.bytes()); };
  add_tensor(weights, first.key(),
             {File::filled(first.mapped().file.name(), filter.bytes(), fill), shape, DType::f32, 0});
}

// These are llama.cpp's names. It numbers DeepStack's mergers by the blocks that they follow.
void rename_vision(Checkpoint& weights) {
  if (!has(weights, "v.blk")) return;
  std::vector<Rule> rules;
  for (int64_t block = 0; block < count_of(weights, "v.blk"); ++block) {
    const std::string merger = concat("v.deepstack.", block);
    if (has(weights, merger)) rules.push_back({"^" + merger, concat("deepstack_merger_list.", rules.size())});
  }
  rename(weights, rules);
  rename(weights, {{"^v.patch_embd", "patch_embed.proj"},
                   {"^v.position_embd", "pos_embed"},
                   {"^v.post_ln", "merger.norm"},
                   {"^mm.0", "merger.linear_fc1"},
                   {"^mm.2", "merger.linear_fc2"},
                   {"^v.blk", "blocks"},
                   {"ln1", "norm1"},
                   {"ln2", "norm2"},
                   {"attn_qkv", "attn.qkv"},
                   {"attn_out", "attn.proj"},
                   {"ffn_up", "mlp.linear_fc1"},
                   {"ffn_down", "mlp.linear_fc2"},
                   {"fc1", "linear_fc1"},
                   {"fc2", "linear_fc2"}});
  if (weights.tensors.contains("patch_embed.proj.weight.1")) join_patch_filters(weights);
}

// Shapes tell neither the heads nor where DeepStack takes its features.
Config published_vision(const Checkpoint& weights) {
  if (length_of(weights, "blocks.0.norm1.weight", 0) != 1152 || count_of(weights, "blocks") != 27)
    return Config::object();
  return {{"num_heads", 16}, {"deepstack_visual_indexes", {8, 16, 24}}};
}

Config measure_vision(const Checkpoint& weights, const Config& /*stated*/) {
  return {{"depth", count_of(weights, "blocks")},
          {"hidden_size", length_of(weights, "blocks.0.norm1.weight", 0)},
          {"intermediate_size", length_of(weights, "blocks.0.mlp.linear_fc1.bias", 0)},
          {"out_hidden_size", length_of(weights, "merger.linear_fc2.bias", 0)},
          {"num_position_embeddings", length_of(weights, "pos_embed.weight", 0)}};
}

}  // namespace

const NetworkFormat& qwen3_vl() {
  static const NetworkFormat format{
      .part = "text_encoder",
      .flag = "--llm",
      .signature_tensors = {"layers.0.self_attn.q_norm.weight", "blk.0.attn_q_norm.weight"},
      .starts = {"embed_tokens.", "layers.", "norm.", "token_embd.", "blk.", "output_norm."},
      .is_in = holds_qwen3_vl,
      .title = [](const Checkpoint&) { return std::string("a Qwen3-VL text encoder"); },
      .sizes =
          [](const Checkpoint& weights) {
            return depth_and_width(weights, "layers", "layers.0.input_layernorm.weight");
          },
      .rename = rename_qwen,
      .published = published_qwen,
      .translate = [](const Config& given) { return inner_config(given, "text_config"); },
      .measure = measure_qwen};
  return format;
}

const NetworkFormat& qwen3_vl_vision() {
  static const NetworkFormat format{
      .part = "image_encoder",
      .flag = "--llm_vision",
      .signature_tensors = {"merger.linear_fc1.weight", "v.blk.0.attn_qkv.weight"},
      .starts = {"patch_embed.", "pos_embed.", "blocks.", "merger.", "deepstack_merger_list.", "v.", "mm."},
      .title = [](const Checkpoint&) { return std::string("a Qwen3-VL vision tower"); },
      .sizes = [](const Checkpoint& weights) { return depth_and_width(weights, "blocks", "blocks.0.norm1.weight"); },
      .rename = rename_vision,
      .published = published_vision,
      .translate = [](const Config& given) { return inner_config(given, "vision_config"); },
      .measure = measure_vision};
  return format;
}

}  // namespace mutoscope::parts
