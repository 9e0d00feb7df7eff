// This file defines the NetworkFormats of the text encoders, T5 and Gemma.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/text.h"
#include "formats/json.h"
#include "model_files/network_format.h"
#include "mutoscope/error.h"

namespace mutoscope::parts {
namespace {

void rename_t5(Checkpoint& weights) {
  if (has(weights, "blocks")) {  // These are the names in models_t5_umt5-xxl-enc-bf16.pth.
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
  } else if (has(weights, "enc")) {  // These are llama.cpp's names.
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
  rename(weights, {{"^logit_scale", ""}});  // ComfyUI adds this tensor to every text encoder.
}

// T5 has a position bias only in its first layer, while umT5 has one in its last layer too.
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

// Gemma stores a norm's gain minus one, while llama.cpp stores the gain itself.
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
  rename_gguf_decoder(weights);
  rename(weights, {{"post_attention_norm", "post_attention_layernorm"},
                   {"ffn_norm", "pre_feedforward_layernorm"},
                   {"post_ffw_norm", "post_feedforward_layernorm"}});
  for (auto& [name, tensor] : weights.tensors) {
    if (name.ends_with("norm.weight") && tensor.shape.size() == 1 && tensor.shape[0] > 0) tensor = less_one(tensor);
  }
}

// The values come from a GGUF file's metadata where it has them, and otherwise from the 12B model.
Config published_gemma(const Checkpoint& weights) {
  if (is_gemma4(weights)) return Config::object();  // transformers' defaults are the 12B's.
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

// A key that a complete config omits takes transformers' default, and not the 12B model's value.
Config translate_gemma(const Config& given) {
  Config config = inner_config(given, "text_config");
  if (given.contains("model_type")) {
    config.emplace("rope_scaling", nullptr);
    config.emplace("sliding_window", nullptr);
    config.emplace("query_pre_attn_scalar", nullptr);
  }
  return config;
}

// A global layer is known by its lack of a v_proj.
void measure_gemma4_layers(const Checkpoint& weights, Config& config) {
  if (!has(weights, "layers.0.layer_scalar"))
    throw InputError(weights.name +
                     ": is Gemma 4 under llama.cpp's names, which is not supported. Use a safetensors file");
  Config kinds;
  for (int64_t layer = 0, layers = count_of(weights, "layers"); layer < layers; ++layer) {
    const std::string attention = concat("layers.", layer, ".self_attn.");
    const int64_t head_dim = length_of(weights, attention + "q_norm.weight", 0);
    config["per_layer_config"][concat(layer)] = {
        {"head_dim", head_dim}, {"num_key_value_heads", length_of(weights, attention + "k_proj.weight", 0) / head_dim}};
    kinds.push_back(has(weights, attention + "v_proj") ? "sliding_attention" : "full_attention");
  }
  const bool values_are_keys = std::ranges::count(kinds, Config("full_attention")) > 0;
  config["attention_k_eq_v"] = values_are_keys;
  if (values_are_keys) config["layer_types"] = kinds;
}

Config measure_gemma(const Checkpoint& weights, const Config& /*stated*/) {
  const int64_t head_dim = length_of(weights, "layers.0.self_attn.q_norm.weight", 0);
  Config config{{"model_type", is_gemma4(weights) ? "gemma4_unified_text" : "gemma3_text"},
                {"vocab_size", length_of(weights, "embed_tokens.weight", 0)},
                {"hidden_size", length_of(weights, "embed_tokens.weight", 1)},
                {"head_dim", head_dim},
                {"num_attention_heads", length_of(weights, "layers.0.self_attn.q_proj.weight", 0) / head_dim},
                {"num_key_value_heads", length_of(weights, "layers.0.self_attn.k_proj.weight", 0) / head_dim},
                {"intermediate_size", length_of(weights, "layers.0.mlp.up_proj.weight", 0)},
                {"num_hidden_layers", count_of(weights, "layers")}};
  if (is_gemma4(weights)) measure_gemma4_layers(weights, config);
  return config;
}

}  // namespace

bool is_gemma4(const Checkpoint& weights) {
  return has(weights, "layers.0.layer_scalar") || has(weights, "layers.0.layer_output_scale");
}

void check_kind_of_t5(const Checkpoint& weights, bool needs_umt5, std::string_view wanted) {
  constexpr int64_t kPublishedWidth = 4096;
  if (is_umt5(weights) == needs_umt5 || length_of(weights, "encoder.final_layer_norm.weight", 0) != kPublishedWidth)
    return;
  throw InputError(concat(weights.name, ": is ", t5().title(weights), ". --t5xxl needs ", wanted));
}

const NetworkFormat& t5() {
  static const NetworkFormat format{
      .part = "text_encoder",
      .flag = "--t5xxl",
      .signature_tensors = {"encoder.block.0.layer.0.SelfAttention.q.weight", "blocks.0.ffn.gate.0.weight",
                            "enc.blk.0.attn_q.weight"},
      .title = [](const Checkpoint& weights) { return concat(is_umt5(weights) ? "a umT5" : "a T5", " text encoder"); },
      .sizes =
          [](const Checkpoint& weights) {
            return depth_and_width(weights, "encoder.block", "encoder.final_layer_norm.weight");
          },
      .rename = rename_t5,
      .measure = measure_t5};
  return format;
}

const NetworkFormat& gemma() {
  static const NetworkFormat format{
      .part = "text_encoder",
      .flag = "--llm",
      .signature_tensors = {"layers.0.pre_feedforward_layernorm.weight", "blk.0.post_ffw_norm.weight"},
      .starts = {"embed_tokens.", "layers.", "norm.", "token_embd.", "blk.", "output_norm."},
      .title =
          [](const Checkpoint& weights) { return concat("a Gemma ", is_gemma4(weights) ? 4 : 3, " text encoder"); },
      .sizes = [](const Checkpoint& weights) { return depth_and_width(weights, "layers", "norm.weight"); },
      .rename = rename_gemma,
      .published = published_gemma,
      .translate = translate_gemma,
      .measure = measure_gemma,
      .config_key = "gemma_config"};
  return format;
}

}  // namespace mutoscope::parts
