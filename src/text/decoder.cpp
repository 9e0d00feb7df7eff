#include "text/decoder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/text.h"
#include "layers/attention.h"
#include "layers/feed_forward.h"

namespace mutoscope {
namespace {

// Attention takes this many queries at a time, so that a long text needs no square mask, and skips its masked half.
constexpr int64_t kQueryBlock = 1024;

using Design = DecoderConfig::Design;

std::vector<Scope> keys_and_values_of(const Scope& layer, const DecoderConfig::View& view) {
  std::vector projections{layer / "self_attn.k_proj"};
  if (!view.values_are_keys) projections.push_back(layer / "self_attn.v_proj");
  return projections;
}

Weight& gain_of(const Scope& scope, int64_t width, const DecoderConfig& config) {
  if (config.design != Design::gemma3) return (scope / "weight").plain({width});
  return (scope / "weight").rewritten({width}, [](float stored) { return 1 + stored; });
}

LearnedNorm norm_of(const Scope& scope, const DecoderConfig& config) {
  return LearnedNorm::rms(gain_of(scope, config.width, config), scope.ops(), config.eps);
}

}  // namespace

Decoder::GatedFeedForward::GatedFeedForward(const DecoderConfig& config, const Scope& scope)
    : activation(config.activation),
      gate(scope / "gate_proj", config.width, scope.channels(config.hidden), {.bias = false}),
      up(scope / "up_proj", config.width, scope.channels(config.hidden), {.bias = false}),
      down(scope / "down_proj", scope.channels(config.hidden), config.width, {.bias = false}) {}

Tensor Decoder::GatedFeedForward::operator()(const Tensor& x) const {
  return down(gate(x, {.activation = activation, .gate = up(x)}), {}, DType::f32);
}

Decoder::Layer::Layer(const DecoderConfig& config, const Scope& scope, const DecoderConfig::View& view,
                      bool has_experts)
    : heads(scope.heads(config.heads, view.kv_heads)),
      head_dim(view.head_dim),
      before_attention(norm_of(scope / "input_layernorm", config)),
      q(scope / "self_attn.q_proj", config.width, heads.queries.times(head_dim), {.bias = false}),
      kv(keys_and_values_of(scope, view), config.width, heads.keys.times(head_dim), {.bias = false}),
      q_gain(&gain_of(scope / "self_attn.q_norm", head_dim, config)),
      k_gain(&gain_of(scope / "self_attn.k_norm", head_dim, config)),
      out(scope / "self_attn.o_proj", heads.queries.times(head_dim), config.width, {.bias = false}),
      before_feed_forward(norm_of(
          scope / (config.design == Design::qwen ? "post_attention_layernorm" : "pre_feedforward_layernorm"), config)) {
  if (has_experts) {
    feed_forward = MixtureOfExperts(scope / "mlp", config.width, config.experts);
  } else {
    feed_forward = GatedFeedForward(config, scope / "mlp");
  }
  if (config.design == Design::qwen) return;
  after_attention = norm_of(scope / "post_attention_layernorm", config);
  after_feed_forward = norm_of(scope / "post_feedforward_layernorm", config);
  if (config.design == Design::gemma4) output_scale = &(scope / "layer_scalar").plain({1});
}

// transformers has kept the text model under each of these.
Scope Decoder::root_of(WeightSet& weights) {
  for (const char* root : {"model.language_model", "language_model.model", "language_model", "model"}) {
    if (weights.checkpoint().tensors.contains(concat(root, ".embed_tokens.weight"))) return Scope(weights) / root;
  }
  return Scope(weights);
}

Decoder::Decoder(const DecoderConfig& config, WeightSet& weights) : Decoder(config, root_of(weights)) {
  weights.stream(layers_.size());
  weights.refuse_unclaimed([](std::string_view name) {
    constexpr std::array kUnused{"lm_head.weight",   "vision_tower.", "multi_modal_projector.",
                                 "vision_embedder.", "embed_vision.", "embed_audio."};
    return std::ranges::any_of(kUnused, [name](const char* part) { return name.find(part) != std::string::npos; });
  });
}

Decoder::Decoder(const DecoderConfig& config, const Scope& root)
    : config_(config),
      weights_(root.weights()),
      ops_(root.ops()),
      heads_(root.heads(config.heads, config.kv_heads)),
      embedding_(Piece::whole((root / "embed_tokens.weight").name(), {config.vocabulary, config.width})),
      layers_(weights_, std::ssize(config.layers),
              [&](int64_t index) {
                return Layer(config, root / "layers" / index, config.layers[index],
                             config.layers_with_experts.contains(index));
              },
              {.sensitive = config.is_text_encoder}) {
  if (config.has_final_norm) final_norm_ = norm_of(root / "norm", config);
  weights_.claim(embedding_);
}

std::vector<Tensor> Decoder::hidden_states(const std::vector<TokenIds>& texts,
                                           const std::function<void(double)>& progress) const {
  std::vector<Tensor> states;
  std::vector<Views> views;
  for (const TokenIds& ids : texts) {
    states.push_back(ops_.empty({std::ssize(ids), layers_.size() + 1, config_.width}, DType::f32));
    ops_.copy(embed(ids), states.back().select(1, 0));
    views.push_back(views_of({0, std::ssize(ids)}));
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
    ops_.copy(ops_.normalize(last, final_norm_.value().norm(), DType::f32), last);
    all = ops_.download(all);
  }
  return states;
}

void Decoder::run_layers(const Tensor& x, const Position& position,
                         const std::function<void(int64_t)>& after_layer) const {
  const Views views = views_of({0, x.size(0)}, position);
  layers_.for_each([&](const Layer& layer, int64_t index) {
    run(layer, x, views.at(config_.layers[index]));
    after_layer(index);
  });
}

KvCache Decoder::make_cache(int64_t tokens) const {
  return {ops_, {layers_.size(), heads_.keys.count, config_.head_dim, tokens, tokens}};
}

Tensor Decoder::last_state(std::span<const int64_t> ids, int64_t past, KvCache& cache) const {
  const int64_t tokens = std::ssize(ids);
  const Views views = views_of({past, tokens});
  const Tensor x = embed(ids);
  layers_.for_each([&](const Layer& layer, int64_t index) {
    run(layer, x, views.at(config_.layers[index]),
        [&](const KeysAndValues& own) { return cache.exchange(index, {past, {0, past + tokens}}, own); });
  });
  return final_norm_.value()(x.slice(0, tokens - 1, tokens));
}

Tensor Decoder::embed(std::span<const int64_t> ids) const {
  return ops_.multiply(weights_.upload_rows(embedding_, ids), ops_.constant({config_.width}, config_.embedding_scale));
}

// x is f32 [tokens, width].
void Decoder::run(const Layer& layer, const Tensor& x, const Positions& positions, const Recall& recall) const {
  const auto add = [&](const Tensor& to, const std::optional<LearnedNorm>& norm, const Tensor& branch) {
    ops_.add(to, norm ? ops_.normalize(branch, norm->norm(), DType::f32) : branch, to);
  };
  add(x, layer.after_attention, layer.out(attend(layer, layer.before_attention(x), positions, recall), {}, DType::f32));
  for_token_slices(x.size(0), {}, [&](const auto& own) {
    add(own(x), layer.after_feed_forward, layer.feed_forward(layer.before_feed_forward(own(x))));
  });
  if (layer.output_scale != nullptr) ops_.multiply(x, layer.output_scale->tensor(), x);
}

Tensor Decoder::attend(const Layer& layer, const Tensor& x, const Positions& positions, const Recall& recall) const {
  const Tensor q = split_heads(layer.q(x), layer.heads.queries.count, layer.head_dim)[0];
  const Tensor kv = split_heads(layer.kv(x), layer.heads.keys.count, layer.head_dim);
  // Without a v_proj, the values are the keys as they are before their norm and rotation.
  Tensor v = kv[kv.size(0) - 1];
  if (config_.design == Design::gemma4) v = ops_.normalize(v, {Norm::Kind::rms, config_.eps}, v.dtype());
  ops_.rms_rope(q.unsqueeze(0), {layer.q_gain->tensor(), positions.rope, config_.eps});
  ops_.rms_rope(kv[0].unsqueeze(0), {layer.k_gain->tensor(), positions.rope, config_.eps});
  const KeysAndValues own{kv[0], v};
  const auto [keys, values] = recall ? recall(own) : own;
  // Consecutive heads share a key head. Each call takes one of every group, and its result replaces those queries. A
  // single token's all have the same mask, and go in one call.
  const Tensor members = q.unflatten(1, {layer.heads.keys.count, layer.heads.group()}).permute({2, 0, 1, 3});
  const int64_t block = positions.mask.size(0);
  for (int64_t first = 0; first < x.size(0); first += block) {
    const int64_t count = std::min(block, x.size(0) - first);
    const int64_t seen = keys.size(0) - x.size(0) + first + count;
    const Tensor mask = block_of(positions.mask, {0, count}, {positions.mask.size(1) - block + count - seen, seen});
    const Tensor calls = x.size(0) == 1 ? members.permute({1, 0, 2, 3}) : members.slice(1, first, first + count);
    for (int64_t call = 0; call < calls.size(0); ++call) {
      const Softmax softmax{config_.attention_scale, mask};
      ops_.copy(ops_.attention(calls[call], keys.slice(0, 0, seen), values.slice(0, 0, seen), softmax), calls[call]);
    }
  }
  return join_heads(q);
}

Decoder::Views Decoder::views_of(Span tokens, const Position& position) const {
  Views views;
  for (const DecoderConfig::View& view : config_.layers) {
    if (!views.contains(view)) views[view] = positions(view, tokens, position);
  }
  return views;
}

Decoder::Positions Decoder::positions(const DecoderConfig::View& view, Span tokens, const Position& position) const {
  const int64_t pairs = view.head_dim / 2;
  const int64_t block = std::min(tokens.count, kQueryBlock);
  const int64_t keys = tokens.start + round_up(tokens.count, block);
  const auto rotations = [&](std::span<float> table) {
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const double frequency =
          pair < view.rotated_pairs
              ? std::pow(view.theta, static_cast<double>(-pair) / static_cast<double>(pairs)) / view.stretch
              : 0;
      for (int64_t token = 0; token < tokens.count; ++token) {
        const double angle = frequency * (position ? position(token, pair) : static_cast<double>(tokens.start + token));
        table[(token * pairs + pair) * 2] = static_cast<float>(std::cos(angle));
        table[(token * pairs + pair) * 2 + 1] = static_cast<float>(std::sin(angle));
      }
    }
  };
  const auto mask = [&](std::span<float> bias) {
    for (int64_t i = 0; i < block * keys; ++i) {
      const int64_t back = keys - block + i / keys - i % keys;
      bias[i] = back >= 0 && back < view.window ? 0 : -std::numeric_limits<float>::infinity();
    }
  };
  return {ops_.table({1, tokens.count, 1, pairs, 2}, rotations), ops_.table({block, keys}, mask)};
}

}  // namespace mutoscope
