#include "text/t5.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "layers/attention.h"

namespace mutoscope {
namespace {

// Half of the buckets serve each direction. Near keys get one each, and far ones share them on a log scale.
int64_t bucket_of(int64_t key_minus_query, const T5Config& config) {
  const int64_t half = config.buckets / 2;
  const int64_t exact = half / 2;
  const int64_t distance = std::abs(key_minus_query);
  const int64_t direction = key_minus_query > 0 ? half : 0;
  if (distance < exact) return direction + distance;
  // In f32, as transformers has it, since the result is truncated.
  const float fraction =
      std::log(static_cast<float>(distance) / static_cast<float>(exact)) /
      static_cast<float>(std::log(static_cast<double>(config.max_distance) / static_cast<double>(exact)));
  return direction + std::min(exact + static_cast<int64_t>(fraction * static_cast<float>(half - exact)), half - 1);
}

// The two names are tied, and a file may hold either or both.
std::string embedding_name(const Checkpoint& checkpoint) {
  const std::string inner = "encoder.embed_tokens.weight";
  return checkpoint.tensors.contains(inner) ? inner : "shared.weight";
}

}  // namespace

T5Config T5Config::read(const Json& config) {
  const std::string type = config["model_type"].string();
  if (type != "umt5" && type != "t5" && type != "mt5") {
    config["model_type"].refuse(concat("is ", quote(type), ", not umt5 or t5. This is another model's text encoder"));
  }
  const std::string feed_forward = config["feed_forward_proj"].string_or(type == "t5" ? "relu" : "gated-gelu");
  if (feed_forward != "gated-gelu" && feed_forward != "relu")
    config["feed_forward_proj"].refuse("must be gated-gelu or relu");
  const T5Config result{.vocabulary = config["vocab_size"].dimension(),
                        .width = config["d_model"].dimension(),
                        .heads = config["num_heads"].dimension(),
                        .head_dim = config["d_kv"].dimension(),
                        .hidden = config["d_ff"].dimension(),
                        .layers = config["num_layers"].dimension(),
                        .buckets = config["relative_attention_num_buckets"].dimension_or(32),
                        .max_distance = config["relative_attention_max_distance"].dimension_or(128),
                        .eps = static_cast<float>(config["layer_norm_epsilon"].number_or(1e-6)),
                        .gated = feed_forward == "gated-gelu",
                        .bias_in_every_layer = type == "umt5"};
  if (result.buckets < 4 || result.max_distance <= result.buckets / 4) {
    config["relative_attention_num_buckets"].refuse("must be at least 4, and under four times the greatest distance");
  }
  return result;
}

T5Encoder::Block::Block(const T5Config& config, const Scope& attention, const Scope& feed_forward, Piece position_table)
    : attention_norm(LearnedNorm::rms(attention / "layer_norm", config.width, config.eps)),
      qkv({attention / "SelfAttention.q", attention / "SelfAttention.k", attention / "SelfAttention.v"}, config.width,
          attention.heads(config.heads).times(config.head_dim), {.bias = false}),
      out(attention / "SelfAttention.o", attention.heads(config.heads).times(config.head_dim), config.width,
          {.bias = false}),
      position_table(std::move(position_table)),
      feed_forward_norm(LearnedNorm::rms(feed_forward / "layer_norm", config.width, config.eps)),
      first(feed_forward / "DenseReluDense" / (config.gated ? "wi_0" : "wi"), config.width,
            feed_forward.channels(config.hidden), {.bias = false}),
      second(feed_forward / "DenseReluDense.wo", feed_forward.channels(config.hidden), config.width, {.bias = false}) {
  if (config.gated)
    gate = Linear(feed_forward / "DenseReluDense.wi_1", config.width, feed_forward.channels(config.hidden),
                  {.bias = false});
}

T5Encoder::T5Encoder(const T5Config& config, WeightSet& weights)
    : config_(config),
      weights_(weights),
      heads_(Scope(weights).heads(config.heads)),
      embedding_(Piece::whole(embedding_name(weights.checkpoint()), {config.vocabulary, config.width})),
      blocks_(weights, config.layers,
              [&](int64_t i) {
                const Scope blocks = Scope(weights) / "encoder.block";
                const Scope table = blocks / (config.bias_in_every_layer ? i : 0) /
                                    "layer.0.SelfAttention.relative_attention_bias.weight";
                Block block(config, blocks / i / "layer.0", blocks / i / "layer.1",
                            Piece::whole(table.name(), {config.buckets, config.heads}));
                weights.claim(block.position_table);
                return block;
              }),
      final_norm_(LearnedNorm::rms(Scope(weights) / "encoder.final_layer_norm", config.width, config.eps)) {
  weights.claim(embedding_);
  weights.stream(blocks_.size());
  weights.refuse_unclaimed([](std::string_view name) {
    return name.starts_with("decoder.") || name == "lm_head.weight" || name == "shared.weight";
  });
}

std::vector<Tensor> T5Encoder::encode(const std::vector<TokenIds>& texts,
                                      const std::function<void(double)>& progress) const {
  Ops& ops = weights_.ops();
  std::vector<Tensor> streams(texts.size());
  std::ranges::transform(texts, streams.begin(),
                         [this](const TokenIds& ids) { return weights_.upload_rows(embedding_, ids); });
  blocks_.for_each([&](const Block& block, int64_t index) {
    for (const Tensor& x : streams) run(block, x);
    progress(blocks_.done_after(index));
  });
  for (Tensor& x : streams) x = ops.download(ops.normalize(x, final_norm_.norm(), DType::f32));
  weights_.release();
  return streams;
}

// [heads, tokens, tokens]
Tensor T5Encoder::position_bias(const Piece& table, int64_t tokens) const {
  return weights_.ops().table({heads_.count, tokens, tokens}, [&](std::span<float> bias) {
    const Tensor learned = convert(weights_.read_floats(table).permute({1, 0}), DType::f32);
    std::vector<float> by_offset(2 * tokens - 1);
    for (int64_t head = 0; head < heads_.count; ++head) {
      const std::span<const float> by_bucket = learned[heads_.start + head].floats();
      for (int64_t i = 0; i < std::ssize(by_offset); ++i)
        by_offset[i] = by_bucket[bucket_of(i - (tokens - 1), config_)];
      for (int64_t query = 0; query < tokens; ++query) {
        std::copy_n(&by_offset[tokens - 1 - query], tokens, &bias[(head * tokens + query) * tokens]);
      }
    }
  });
}

// x is f32 [tokens, width], since T5's residuals outgrow 16 bits.
void T5Encoder::run(const Block& block, const Tensor& x) const {
  const Tensor qkv = split_heads(block.qkv(block.attention_norm(x)), heads_.count, config_.head_dim);
  const Softmax unscaled{.scale = 1, .bias = position_bias(block.position_table, x.size(0))};
  block.out.add_to(x, join_heads(weights_.ops().attention(qkv[0], qkv[1], qkv[2], unscaled)));

  const Tensor h = block.feed_forward_norm(x);
  const Epilogue activation = block.gate ? Epilogue{.activation = Activation::gelu_tanh, .gate = (*block.gate)(h)}
                                         : Epilogue{.activation = Activation::relu};
  block.second.add_to(x, block.first(h, activation));
}

}  // namespace mutoscope
