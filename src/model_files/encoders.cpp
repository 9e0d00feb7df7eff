// The encoders of text and pictures: T5, Gemma and CLIP.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/text.h"
#include "formats/json.h"
#include "model_files/network_format.h"

namespace mutoscope::parts {
namespace {

// The encoder's own, if it is one of a larger model's.
Config inner_config(const Config& given, const char* key) {
  Config config = given.value(key, given);
  config.erase("model_type");
  return config;
}

void rename_t5(Checkpoint& weights) {
  if (has(weights, "blocks")) {  // Wan's names
    rename(weights, {{"^token_embedding", "shared"},
                     {"^norm", "encoder.final_layer_norm"},
                     {"^blocks", "encoder.block"},
                     {"norm1", "layer.0.layer_norm"},
                     {"attn", "layer.0.SelfAttention"},
                     {"pos_embedding.embedding", "layer.0.SelfAttention.relative_attention_bias"},
                     {"norm2", "layer.1.layer_norm"},
                     {"ffn.gate.0", "layer.1.DenseReluDense.wi_0"},
                     {"ffn.fc1", "layer.1.DenseReluDense.wi_1"},
                     {"ffn.fc2", "layer.1.DenseReluDense.wo"}});
  } else if (has(weights, "enc")) {  // llama.cpp's
    const bool gated = has(weights, "enc.blk.0.ffn_gate");
    rename(weights, {{"^dec", ""},
                     {"^output", ""},
                     {"^token_embd", "shared"},
                     {"^enc.output_norm", "encoder.final_layer_norm"},
                     {"^enc.blk", "encoder.block"},
                     {"attn_norm", "layer.0.layer_norm"},
                     {"attn_q", "layer.0.SelfAttention.q"},
                     {"attn_k", "layer.0.SelfAttention.k"},
                     {"attn_v", "layer.0.SelfAttention.v"},
                     {"attn_o", "layer.0.SelfAttention.o"},
                     {"attn_rel_b", "layer.0.SelfAttention.relative_attention_bias"},
                     {"ffn_norm", "layer.1.layer_norm"},
                     {"ffn_gate", "layer.1.DenseReluDense.wi_0"},
                     {"ffn_up", gated ? "layer.1.DenseReluDense.wi_1" : "layer.1.DenseReluDense.wi"},
                     {"ffn_down", "layer.1.DenseReluDense.wo"}});
  }
  rename(weights, {{"^logit_scale", ""}});  // ComfyUI gives every text encoder one
}

// T5 has a position bias in its first layer alone.
bool is_umt5(const Checkpoint& weights) {
  const int64_t last = count_of(weights, "encoder.block") - 1;
  return has(weights, concat("encoder.block.", last, ".layer.0.SelfAttention.relative_attention_bias"));
}

Config measure_t5(const Checkpoint& weights, const Config& /*stated*/) {
  const std::string embedding = has(weights, "shared") ? "shared.weight" : "encoder.embed_tokens.weight";
  const std::string attention = "encoder.block.0.layer.0.SelfAttention.";
  const std::string feed_forward = "encoder.block.0.layer.1.DenseReluDense.";
  const int64_t heads = length_of(weights, attention + "relative_attention_bias.weight", 1);
  return {{"model_type", is_umt5(weights) ? "umt5" : "t5"},
          {"vocab_size", length_of(weights, embedding, 0)},
          {"d_model", length_of(weights, embedding, 1)},
          {"num_heads", heads},
          {"d_kv", length_of(weights, attention + "q.weight", 0) / heads},
          {"d_ff", length_of(weights, feed_forward + "wo.weight", 1)},
          {"num_layers", count_of(weights, "encoder.block")},
          {"relative_attention_num_buckets", length_of(weights, attention + "relative_attention_bias.weight", 0)},
          {"feed_forward_proj", has(weights, feed_forward + "wi_0") ? "gated-gelu" : "relu"}};
}

// Gemma stores a norm's gain less one, and llama.cpp the gain.
StoredTensor less_one(const StoredTensor& gain) {
  const Tensor values = convert(gain.values(), DType::f32);
  const auto fill = [&values](std::byte* to) {
    for (const float value : values.floats()) {
      const float stored = value - 1;
      std::memcpy(to, &stored, sizeof stored);
      to += sizeof stored;
    }
  };
  return {File::filled(gain.file.name(), values.bytes(), fill), gain.shape, DType::f32, 0};
}

void rename_gemma(Checkpoint& weights) {
  if (!has(weights, "blk")) return;
  rename(weights, {{"^token_embd", "embed_tokens"},
                   {"^output_norm", "norm"},
                   {"^blk", "layers"},
                   {"attn_norm", "input_layernorm"},
                   {"attn_q", "self_attn.q_proj"},
                   {"attn_k", "self_attn.k_proj"},
                   {"attn_v", "self_attn.v_proj"},
                   {"attn_q_norm", "self_attn.q_norm"},
                   {"attn_k_norm", "self_attn.k_norm"},
                   {"attn_output", "self_attn.o_proj"},
                   {"post_attention_norm", "post_attention_layernorm"},
                   {"ffn_norm", "pre_feedforward_layernorm"},
                   {"ffn_gate", "mlp.gate_proj"},
                   {"ffn_up", "mlp.up_proj"},
                   {"ffn_down", "mlp.down_proj"},
                   {"post_ffw_norm", "post_feedforward_layernorm"}});
  for (auto& [name, tensor] : weights.tensors) {
    if (name.ends_with("norm.weight") && tensor.shape.size() == 1 && tensor.shape[0] > 0) tensor = less_one(tensor);
  }
}

// The 12B's values, or those in a GGUF file's metadata.
Config published_gemma(const Checkpoint& weights) {
  const auto number = [&weights](const std::string& key, double published) {
    for (const auto& [path, metadata] : weights.files) {
      if (metadata.contains(key)) return Json::parse(metadata.at(key), concat(path, ": ", key)).number();
    }
    return published;
  };
  return {{"query_pre_attn_scalar", length_of(weights, "layers.0.self_attn.q_norm.weight", 0)},
          {"sliding_window", std::llround(std::clamp(number("gemma3.attention.sliding_window", 1024), 0.0, 1e9))},
          {"rms_norm_eps", number("gemma3.attention.layer_norm_rms_epsilon", 1e-6)},
          {"rope_theta", number("gemma3.rope.freq_base", 1e6)},
          {"rope_local_base_freq", number("gemma3.rope.freq_base_swa", 1e4)},
          {"rope_scaling", {{"rope_type", "linear"}, {"factor", number("gemma3.rope.scaling.factor", 8)}}}};
}

// A whole config that leaves something out means transformers' default, and not the 12B's value.
Config translate_gemma(const Config& given) {
  Config config = inner_config(given, "text_config");
  if (given.contains("model_type")) {
    config.emplace("rope_scaling", nullptr);
    config.emplace("sliding_window", nullptr);
    config.emplace("query_pre_attn_scalar", nullptr);
  }
  return config;
}

Config measure_gemma(const Checkpoint& weights, const Config& /*stated*/) {
  const int64_t head_dim = length_of(weights, "layers.0.self_attn.q_norm.weight", 0);
  return {{"model_type", "gemma3_text"},
          {"vocab_size", length_of(weights, "embed_tokens.weight", 0)},
          {"hidden_size", length_of(weights, "embed_tokens.weight", 1)},
          {"head_dim", head_dim},
          {"num_attention_heads", length_of(weights, "layers.0.self_attn.q_proj.weight", 0) / head_dim},
          {"num_key_value_heads", length_of(weights, "layers.0.self_attn.k_proj.weight", 0) / head_dim},
          {"intermediate_size", length_of(weights, "layers.0.mlp.up_proj.weight", 0)},
          {"num_hidden_layers", count_of(weights, "layers")}};
}

// Wan's file has Q, K and V as one tensor, and axes of 1 before its embeddings.
void add_clip_tensor(Checkpoint& weights, const std::string& name, StoredTensor tensor) {
  while (name.starts_with("embeddings.") && tensor.shape.size() > 1 && tensor.shape[0] == 1)
    tensor.shape.erase(tensor.shape.begin());
  const size_t at = name.find("to_qkv");
  if (at == std::string::npos || tensor.shape.empty()) return add_tensor(weights, "vision_model." + name, tensor);
  const int64_t rows = tensor.shape[0] / 3;
  for (int64_t index = 0; const char* layer : {"q_proj", "k_proj", "v_proj"})
    add_tensor(weights, "vision_model." + std::string(name).replace(at, 6, layer),
               tensor.slice({rows * index++, rows}));
}

void rename_clip(Checkpoint& weights) {
  rename(weights, {{"^head", ""},
                   {"^embeddings.position_ids", ""},
                   {"^cls_embedding", "embeddings.class_embedding"},
                   {"^patch_embedding", "embeddings.patch_embedding"},
                   {"^pos_embedding", "embeddings.position_embedding.weight"},
                   {"^pre_norm", "pre_layrnorm"},  // transformers' spelling
                   {"^post_norm", "post_layernorm"},
                   {"^transformer", "encoder.layers"},
                   {"norm1", "layer_norm1"},
                   {"norm2", "layer_norm2"},
                   {"attn.proj", "self_attn.out_proj"},
                   {"attn", "self_attn"},
                   {"mlp.0", "mlp.fc1"},
                   {"mlp.2", "mlp.fc2"}});
  for (const auto& [name, tensor] : std::exchange(weights.tensors, {})) add_clip_tensor(weights, name, tensor);
}

Config measure_clip(const Checkpoint& weights, const Config& stated) {
  constexpr int64_t kPublishedWidth = 1280;
  const std::string patches = "vision_model.embeddings.patch_embedding.weight";
  const int64_t width = length_of(weights, patches, 0);
  int64_t heads = stated_size(stated, "num_attention_heads");
  if (heads == 0 && width == kPublishedWidth) heads = 16;
  if (heads == 0) refuse_untold(weights, "how many heads it has", R"({"image_encoder": {"num_attention_heads": 4}})");
  const auto places = static_cast<double>(length_of(weights, "vision_model.embeddings.position_embedding.weight", 0));
  return {{"model_type", "clip_vision_model"},
          {"hidden_size", width},
          {"num_attention_heads", heads},
          {"intermediate_size", length_of(weights, "vision_model.encoder.layers.0.mlp.fc1.weight", 0)},
          {"num_hidden_layers", count_of(weights, "vision_model.encoder.layers")},
          {"patch_size", length_of(weights, patches, 2)},
          {"image_size", length_of(weights, patches, 2) * std::llround(std::sqrt(places - 1))}};
}

std::string sizes_of(const Checkpoint& weights, const std::string& layers, const std::string& norm) {
  return concat(count_of(weights, layers), " layers, ", length_of(weights, norm, 0), " wide");
}

}  // namespace

const NetworkFormat& t5() {
  static const NetworkFormat format{
      .family = "Wan",
      .part = "text_encoder",
      .flag = "--t5xxl",
      .signature_tensors = {"encoder.block.0.layer.0.SelfAttention.q.weight", "blocks.0.ffn.gate.0.weight",
                            "enc.blk.0.attn_q.weight"},
      .title = [](const Checkpoint& weights) { return concat(is_umt5(weights) ? "a umT5" : "a T5", " text encoder"); },
      .sizes =
          [](const Checkpoint& weights) {
            return sizes_of(weights, "encoder.block", "encoder.final_layer_norm.weight");
          },
      .rename = rename_t5,
      .measure = measure_t5};
  return format;
}

const NetworkFormat& gemma() {
  static const NetworkFormat format{
      .family = "LTX-2.3",
      .part = "text_encoder",
      .flag = "--llm",
      .signature_tensors = {"layers.0.pre_feedforward_layernorm.weight", "blk.0.post_ffw_norm.weight"},
      .starts = {"embed_tokens.", "layers.", "norm.", "token_embd.", "blk.", "output_norm."},
      .title = [](const Checkpoint&) { return std::string("a Gemma text encoder"); },
      .sizes = [](const Checkpoint& weights) { return sizes_of(weights, "layers", "norm.weight"); },
      .rename = rename_gemma,
      .published = published_gemma,
      .translate = translate_gemma,
      .measure = measure_gemma};
  return format;
}

const NetworkFormat& clip_vision() {
  static const NetworkFormat format{
      .family = "Wan",
      .part = "image_encoder",
      .flag = "--clip_vision",
      .signature_tensors = {"embeddings.class_embedding", "cls_embedding"},
      .title = [](const Checkpoint&) { return std::string("a CLIP image encoder"); },
      .sizes =
          [](const Checkpoint& weights) {
            return sizes_of(weights, "vision_model.encoder.layers", "vision_model.pre_layrnorm.weight");
          },
      .rename = rename_clip,
      .published = [](const Checkpoint&) { return Config{{"hidden_act", "gelu"}, {"layer_norm_eps", 1e-5}}; },
      .translate = [](const Config& given) { return inner_config(given, "vision_config"); },
      .measure = measure_clip};
  return format;
}

}  // namespace mutoscope::parts
