#include "text/decoder_config.h"

#include <charconv>
#include <cmath>

#include "core/text.h"
#include "layers/attention.h"

namespace mutoscope {
namespace {

// transformers 5 has `rope_parameters`. Earlier versions have a key for each theta, and scale the global layers only.
DecoderConfig::View read_gemma3_view(const Json& config, const DecoderConfig& whole, bool local) {
  const Json own = config["rope_parameters"][local ? "sliding_attention" : "full_attention"];
  const Json scaling = own || local ? own : config["rope_scaling"];
  const std::string kind = scaling["rope_type"].string_or(scaling["type"].string_or("default"));
  if (kind != "default" && kind != "linear")
    scaling.refuse(concat("is of the kind ", quote(kind), ", which is not supported"));
  const double theta = local ? config["rope_local_base_freq"].number_or(1e4) : config["rope_theta"].number_or(1e6);
  const DecoderConfig::View view{.theta = own["rope_theta"].number_or(theta),
                                 .stretch = kind == "linear" ? scaling["factor"].number() : 1,
                                 .window = local ? config["sliding_window"].dimension_or(4096) : INT64_MAX,
                                 .kv_heads = whole.kv_heads,
                                 .head_dim = whole.head_dim,
                                 .rotated_pairs = whole.head_dim / 2};
  if (view.theta < 1 || view.stretch < 1) config.refuse("has a rotary theta or factor below 1");
  return view;
}

// The keys of `per_layer_config` are layer numbers, which may have zeros in front.
Json overrides_of(const Json& config, int64_t layer) {
  const Json all = config["per_layer_config"];
  for (const auto& [key, own] : all.members()) {
    int64_t index = -1;
    std::from_chars(key.data(), key.data() + key.size(), index);
    if (index == layer) return own;
  }
  return all[concat(layer)];
}

// Gemma 4's global layers have wider heads and fewer keys, and rotate only a share of each head.
DecoderConfig::View read_gemma4_view(const Json& config, const DecoderConfig& whole, int64_t layer, bool local) {
  DecoderConfig::View view{.window = local ? config["sliding_window"].dimension_or(1024) : INT64_MAX,
                           .kv_heads = whole.kv_heads,
                           .head_dim = whole.head_dim,
                           .values_are_keys = !local && config["attention_k_eq_v"].boolean_or(false)};
  if (config["per_layer_config"]) {
    const Json own = overrides_of(config, layer);
    view.kv_heads = own["num_key_value_heads"].dimension_or(view.kv_heads);
    view.head_dim = own["head_dim"].dimension_or(view.head_dim);
  } else if (!local) {
    if (view.values_are_keys) view.kv_heads = config["num_global_key_value_heads"].dimension_or(view.kv_heads);
    view.head_dim = config["global_head_dim"].dimension_or(512);
  }
  if (whole.heads % view.kv_heads != 0 || view.head_dim % 2 != 0)
    config.refuse(concat("gives layer ", layer, " heads of an odd size, or keys that its heads can't share evenly"));

  const Json rope = config["rope_parameters"][local ? "sliding_attention" : "full_attention"];
  const std::string kind = rope["rope_type"].string_or(rope || local ? "default" : "proportional");
  if (kind != "default" && kind != "proportional")
    rope.refuse(concat("is of the kind ", quote(kind), ", which is not supported"));
  const double share = kind == "default" ? 1 : rope["partial_rotary_factor"].number_or(rope ? 1 : 0.25);
  view.theta = rope["rope_theta"].number_or(local ? 1e4 : 1e6);
  view.stretch = kind == "default" ? 1 : rope["factor"].number_or(1);
  if (view.theta < 1 || view.stretch < 1) config.refuse("has a rotary theta or factor below 1");
  if (share < 0 || share > 1) rope["partial_rotary_factor"].refuse("must be from 0 to 1");
  view.rotated_pairs = static_cast<int64_t>(share * static_cast<double>(view.head_dim) / 2);
  return view;
}

DecoderConfig::Design design_of_gemma(const Json& whole, const Json& config) {
  const std::string type = whole["model_type"].string();
  const Json bidirectional = config["use_bidirectional_attention"];
  if (type == "gemma3" || type == "gemma3_text") {
    bidirectional.require(false);
    return DecoderConfig::Design::gemma3;
  }
  if (type != "gemma4_unified" && type != "gemma4_unified_text") {
    whole["model_type"].refuse(
        concat("is ", quote(type), ", not gemma3 or gemma4_unified. This is another model's text encoder"));
  }
  bidirectional.require("vision");
  if (config["num_kv_shared_layers"].number_or(0) != 0) config["num_kv_shared_layers"].refuse("is not supported");
  return DecoderConfig::Design::gemma4;
}

void check_heads(const DecoderConfig& result, const Json& config) {
  if (result.heads % result.kv_heads != 0) config["num_key_value_heads"].refuse("must divide num_attention_heads");
  if (result.head_dim % 2 != 0) config["head_dim"].refuse("must be even");
}

void read_experts(const Json& config, DecoderConfig& result) {
  const int64_t count = config["num_experts"].dimension_or(config["num_local_experts"].dimension_or(128));
  result.experts = {.count = count,
                    .chosen = config["num_experts_per_tok"].dimension_or(8),
                    .hidden = config["moe_intermediate_size"].dimension_or(768),
                    .normalizes = config["norm_topk_prob"].boolean_or(false)};
  if (result.experts.chosen > count) config["num_experts_per_tok"].refuse("must be at most the number of experts");
  const int64_t step = config["decoder_sparse_step"].dimension_or(1);
  for (int64_t layer = step - 1; layer < std::ssize(result.layers); layer += step)
    result.layers_with_experts.insert(layer);
  if (!config["mlp_only_layers"]) return;
  for (const Json& layer : config["mlp_only_layers"].items())
    result.layers_with_experts.erase(layer.integer(0, INT32_MAX));
}

}  // namespace

DecoderConfig DecoderConfig::read(const Json& whole) {
  const Json config = whole["text_config"] ? whole["text_config"] : whole;
  const Design design = design_of_gemma(whole, config);
  const bool is_4 = design == Design::gemma4;
  config["hidden_activation"].require("gelu_pytorch_tanh");
  config["attention_bias"].require(false);
  if (config["attn_logit_softcapping"]) config["attn_logit_softcapping"].refuse("is not supported");

  const int64_t width = config["hidden_size"].dimension_or(2304);
  DecoderConfig result{
      .vocabulary = config["vocab_size"].dimension_or(is_4 ? 262144 : 262208),
      .width = width,
      .heads = config["num_attention_heads"].dimension_or(8),
      .kv_heads = config["num_key_value_heads"].dimension_or(4),
      .head_dim = config["head_dim"].dimension_or(256),
      .hidden = config["intermediate_size"].dimension_or(9216),
      .eps = static_cast<float>(config["rms_norm_eps"].number_or(1e-6)),
      .embedding_scale = static_cast<float>(std::sqrt(width)),
      .attention_scale = is_4 ? 1 : mutoscope::attention_scale(config["query_pre_attn_scalar"].dimension_or(256)),
      .activation = Activation::gelu_tanh,
      .design = design,
      .is_text_encoder = true};
  check_heads(result, config);
  const int64_t period = config["sliding_window_pattern"].dimension_or(6);
  const Json kinds = config["layer_types"];
  const int64_t layers = config["num_hidden_layers"].dimension_or(is_4 ? 30 : 26);
  for (int64_t layer = 0; layer < layers; ++layer) {
    const bool local = kinds ? kinds.at(layer).string() == "sliding_attention" : (layer + 1) % period != 0;
    // transformers makes Gemma 4's last layer a global one, whatever the config says.
    result.layers.push_back(is_4 ? read_gemma4_view(config, result, layer, local && layer + 1 < layers)
                                 : read_gemma3_view(config, result, local));
  }
  return result;
}

DecoderConfig DecoderConfig::read_qwen(const Json& config) {
  const std::string type = config["model_type"].string();
  if (type != "qwen3" && type != "qwen3_moe")
    config["model_type"].refuse(concat("is ", quote(type), ". A rewriter must be a qwen3 or a qwen3_moe"));
  if (config["quantization_config"])
    config["quantization_config"].refuse("is not supported. Use the model's bf16 release");
  if (type == "qwen3") return read_dense_qwen(config);
  const int64_t head_dim = config["hidden_size"].dimension() / config["num_attention_heads"].dimension();
  DecoderConfig result = read_dense_qwen(config, std::max<int64_t>(head_dim, 1));
  read_experts(config, result);
  return result;
}

DecoderConfig DecoderConfig::read_dense_qwen(const Json& config, int64_t usual_head_dim) {
  config["hidden_act"].require("silu");
  config["attention_bias"].require(false);
  config["use_sliding_window"].require(false);
  const Json rope = config["rope_parameters"] ? config["rope_parameters"] : config["rope_scaling"];
  rope["rope_type"].require("default");
  rope["type"].require("default");
  const double theta = rope["rope_theta"].number_or(config["rope_theta"].number_or(1e4));
  if (theta < 1) config.refuse("has a rotary theta below 1");

  const int64_t width = config["hidden_size"].dimension();
  const int64_t heads = config["num_attention_heads"].dimension();
  const int64_t head_dim = config["head_dim"].dimension_or(usual_head_dim);
  DecoderConfig result{.vocabulary = config["vocab_size"].dimension(),
                       .width = width,
                       .heads = heads,
                       .kv_heads = config["num_key_value_heads"].dimension_or(heads),
                       .head_dim = head_dim,
                       .hidden = config["intermediate_size"].dimension(),
                       .eps = static_cast<float>(config["rms_norm_eps"].number_or(1e-6)),
                       .embedding_scale = 1,
                       .attention_scale = mutoscope::attention_scale(head_dim),
                       .activation = Activation::silu,
                       .design = Design::qwen};
  result.layers.assign(config["num_hidden_layers"].dimension(),
                       {theta, 1, INT64_MAX, result.kv_heads, head_dim, head_dim / 2});
  check_heads(result, config);
  return result;
}

}  // namespace mutoscope
