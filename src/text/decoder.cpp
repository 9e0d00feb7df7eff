#include "text/decoder.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "core/text.h"
#include "layers/attention.h"

namespace mutoscope {
namespace {

// transformers 5 has `rope_parameters`. Earlier versions have a key for each theta, and scale the global layers only.
DecoderConfig::View read_view(const Json& config, bool local) {
  const Json own = config["rope_parameters"][local ? "sliding_attention" : "full_attention"];
  const Json scaling = own || local ? own : config["rope_scaling"];
  const std::string kind = scaling["rope_type"].string_or(scaling["type"].string_or("default"));
  if (kind != "default" && kind != "linear")
    scaling.refuse(concat("is of the kind ", quote(kind), ", which is not supported"));
  const double theta = local ? config["rope_local_base_freq"].number_or(1e4) : config["rope_theta"].number_or(1e6);
  const DecoderConfig::View view{.theta = own["rope_theta"].number_or(theta),
                                 .stretch = kind == "linear" ? scaling["factor"].number() : 1,
                                 .window = local ? config["sliding_window"].dimension_or(4096) : INT64_MAX};
  if (view.theta < 1 || view.stretch < 1) config.refuse("has a rotary theta or factor below 1");
  return view;
}

// transformers has kept the text model under each of these.
Scope root_of(WeightSet& weights) {
  for (const char* root : {"model.language_model", "language_model.model", "language_model", "model"}) {
    if (weights.checkpoint().tensors.contains(concat(root, ".embed_tokens.weight"))) return Scope(weights) / root;
  }
  return Scope(weights);
}

// Gemma stores a gain less one.
Weight& gain_of(const Scope& scope, int64_t width) {
  return (scope / "weight").rewritten({width}, [](float stored) { return 1 + stored; });
}

LearnedNorm norm_of(const Scope& scope, const DecoderConfig& config) {
  return LearnedNorm::rms(gain_of(scope, config.width), scope.ops(), config.eps);
}

}  // namespace

DecoderConfig DecoderConfig::read(const Json& whole) {
  const Json config = whole["text_config"] ? whole["text_config"] : whole;
  if (const std::string type = whole["model_type"].string(); type != "gemma3" && type != "gemma3_text") {
    whole["model_type"].refuse(concat("is ", quote(type), ", not gemma3. This is another model's text encoder"));
  }
  config["hidden_activation"].require("gelu_pytorch_tanh");
  config["attention_bias"].require(false);
  config["use_bidirectional_attention"].require(false);
  if (config["attn_logit_softcapping"]) config["attn_logit_softcapping"].refuse("is not supported");

  const int64_t width = config["hidden_size"].dimension_or(2304);
  DecoderConfig result{.vocabulary = config["vocab_size"].dimension_or(262208),
                       .width = width,
                       .heads = config["num_attention_heads"].dimension_or(8),
                       .kv_heads = config["num_key_value_heads"].dimension_or(4),
                       .head_dim = config["head_dim"].dimension_or(256),
                       .hidden = config["intermediate_size"].dimension_or(9216),
                       .eps = static_cast<float>(config["rms_norm_eps"].number_or(1e-6)),
                       .embedding_scale = static_cast<float>(std::sqrt(width)),
                       .attention_scale = mutoscope::attention_scale(config["query_pre_attn_scalar"].dimension_or(256)),
                       .activation = Activation::gelu_tanh};
  if (result.heads % result.kv_heads != 0) config["num_key_value_heads"].refuse("must divide num_attention_heads");
  if (result.head_dim % 2 != 0) config["head_dim"].refuse("must be even");
  const int64_t period = config["sliding_window_pattern"].dimension_or(6);
  const Json kinds = config["layer_types"];
  for (int64_t layer = 0; layer < config["num_hidden_layers"].dimension_or(26); ++layer) {
    result.layers.push_back(
        read_view(config, kinds ? kinds.at(layer).string() == "sliding_attention" : (layer + 1) % period != 0));
  }
  return result;
}

Decoder::Layer::Layer(const DecoderConfig& config, const Scope& scope)
    : before_attention(norm_of(scope / "input_layernorm", config)),
      q(scope / "self_attn.q_proj", config.width, config.heads * config.head_dim, {.bias = false}),
      kv(std::vector{scope / "self_attn.k_proj", scope / "self_attn.v_proj"}, config.width,
         config.kv_heads * config.head_dim, {.bias = false}),
      q_gain(&gain_of(scope / "self_attn.q_norm", config.head_dim)),
      k_gain(&gain_of(scope / "self_attn.k_norm", config.head_dim)),
      out(scope / "self_attn.o_proj", config.heads * config.head_dim, config.width, {.bias = false}),
      after_attention(norm_of(scope / "post_attention_layernorm", config)),
      before_feed_forward(norm_of(scope / "pre_feedforward_layernorm", config)),
      gate(scope / "mlp.gate_proj", config.width, config.hidden, {.bias = false}),
      up(scope / "mlp.up_proj", config.width, config.hidden, {.bias = false}),
      down(scope / "mlp.down_proj", config.hidden, config.width, {.bias = false}),
      after_feed_forward(norm_of(scope / "post_feedforward_layernorm", config)) {}

Decoder::Decoder(const DecoderConfig& config, WeightSet& weights) : Decoder(config, root_of(weights)) {
  weights.claim(embedding_);
  weights.stream_last(layers_.size());
  weights.refuse_unclaimed([](std::string_view name) {
    return name.ends_with("lm_head.weight") || name.find("vision_tower.") != std::string::npos ||
           name.find("multi_modal_projector.") != std::string::npos;
  });
}

Decoder::Decoder(const DecoderConfig& config, const Scope& root)
    : config_(config),
      weights_(root.weights()),
      ops_(root.ops()),
      embedding_(Piece::whole((root / "embed_tokens.weight").name(), {config.vocabulary, config.width})),
      layers_(weights_, std::ssize(config.layers),
              [&](int64_t index) { return Layer(config, root / "layers" / index); }),
      final_norm_(norm_of(root / "norm", config)) {}

std::vector<Tensor> Decoder::hidden_states(const std::vector<TokenIds>& texts,
                                           const std::function<void(double)>& progress) const {
  std::vector<Tensor> states;
  std::vector<std::map<DecoderConfig::View, Positions>> views(texts.size());
  const Tensor embedding_scale = ops_.constant({1}, config_.embedding_scale);
  for (size_t text = 0; const TokenIds& ids : texts) {
    const Tensor& all =
        states.emplace_back(ops_.empty({std::ssize(ids), layers_.size() + 1, config_.width}, DType::f32));
    ops_.multiply(weights_.upload_rows(embedding_, ids), embedding_scale, all.select(1, 0));
    for (const DecoderConfig::View& view : config_.layers) {
      if (!views[text].contains(view)) views[text][view] = positions(view, std::ssize(ids));
    }
    ++text;
  }
  layers_.for_each([&](const Layer& layer, int64_t index) {
    for (size_t text = 0; text < texts.size(); ++text) {
      const Tensor x = states[text].select(1, index + 1);
      ops_.copy(states[text].select(1, index), x);
      run(layer, x, views[text].at(config_.layers[index]));
    }
    progress(layers_.done_after(index));
  });
  for (Tensor& all : states) {
    const Tensor last = all.select(1, layers_.size());
    ops_.copy(ops_.normalize(last, final_norm_.norm(), DType::f32), last);
    all = ops_.download(all);
  }
  return states;
}

// x is f32 [tokens, width].
void Decoder::run(const Layer& layer, const Tensor& x, const Positions& positions) const {
  const auto add = [&](const LearnedNorm& norm, const Linear& last, const Tensor& input) {
    ops_.add(x, ops_.normalize(last(input, {}, DType::f32), norm.norm(), DType::f32), x);
  };
  add(layer.after_attention, layer.out, attend(layer, layer.before_attention(x), positions));
  const Tensor h = layer.before_feed_forward(x);
  add(layer.after_feed_forward, layer.down, layer.gate(h, {.activation = config_.activation, .gate = layer.up(h)}));
}

Tensor Decoder::attend(const Layer& layer, const Tensor& x, const Positions& positions) const {
  const Tensor q = split_heads(layer.q(x), config_.heads, config_.head_dim)[0];
  const Tensor kv = split_heads(layer.kv(x), config_.kv_heads, config_.head_dim);
  ops_.rms_rope(q.unsqueeze(0), {layer.q_gain->tensor(), positions.rope, config_.eps});
  ops_.rms_rope(kv[0].unsqueeze(0), {layer.k_gain->tensor(), positions.rope, config_.eps});
  // Consecutive heads share a key head. Each call takes one of every group, and its result replaces those queries.
  const Tensor groups = q.unflatten(1, {config_.kv_heads, config_.heads / config_.kv_heads});
  for (int64_t member = 0; member < groups.size(2); ++member) {
    const Tensor queries = groups.select(2, member);
    ops_.copy(ops_.attention(queries, kv[0], kv[1], {config_.attention_scale, positions.mask}), queries);
  }
  return join_heads(q);
}

Decoder::Positions Decoder::positions(const DecoderConfig::View& view, int64_t tokens) const {
  const int64_t pairs = config_.head_dim / 2;
  const auto rotations = [&](std::span<float> table) {
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const double frequency =
          std::pow(view.theta, static_cast<double>(-pair) / static_cast<double>(pairs)) / view.stretch;
      for (int64_t token = 0; token < tokens; ++token) {
        table[(token * pairs + pair) * 2] = static_cast<float>(std::cos(frequency * static_cast<double>(token)));
        table[(token * pairs + pair) * 2 + 1] = static_cast<float>(std::sin(frequency * static_cast<double>(token)));
      }
    }
  };
  const auto mask = [&](std::span<float> bias) {
    for (int64_t i = 0; i < tokens * tokens; ++i) {
      const int64_t back = i / tokens - i % tokens;
      bias[i] = back >= 0 && back < view.window ? 0 : -std::numeric_limits<float>::infinity();
    }
  };
  return {ops_.table({1, tokens, 1, pairs, 2}, rotations), ops_.table({tokens, tokens}, mask)};
}

}  // namespace mutoscope
