#include "families/h3/networks/audio_vae.h"

#include <limits>

#include "layers/attention.h"

namespace mutoscope::h3 {
namespace {

constexpr int64_t kKernel = 7;
constexpr float kLayerNormEps = 1e-5F;

int64_t trunk_width(const AudioVaeConfig& config) { return config.encoder_width << config.encoder_strides.size(); }

}  // namespace

AudioDecoder::AudioDecoder(const AudioVaeConfig& config, WeightSet& weights)
    : ops_(weights.ops()),
      hop_(config.hop()),
      scale_(config.latents, weights),
      in_(SignalConvolution::plain(Scope(weights) / "dec_in_proj", config.latents.channels, config.decoder.in, 1)),
      generator_(config.decoder, Scope(weights) / "decoder") {
  weights.refuse_unclaimed([](std::string_view name) {
    return name.starts_with("encoder.") || name.starts_with("pre_block.") || name.starts_with("mean_proj.") ||
           name.starts_with("logs_proj.") || LatentScale::is_statistic(name);
  });
}

Tensor AudioDecoder::decode(const Tensor& latents) const {
  const Tensor channels = scale_.to_vae(latents.permute({2, 1, 0}));
  const Tensor samples = ops_.empty({2, channels.size(1) * hop_}, DType::f32);
  for (int64_t side = 0; side < 2; ++side)
    ops_.copy(generator_(in_(ops_.upload(channels[side]))).select(1, 0), samples[side]);
  return ops_.download(samples);
}

AudioEncoder::Layer::Layer(const Scope& snake, int64_t width, const SignalConvolution& convolution)
    : alpha(&(snake / "alpha").plain({1, width, 1})),
      inverse_alpha(&(snake / "alpha").rewritten({1, width, 1}, [](float stored) { return 1 / (stored + 1e-9F); })),
      convolution(convolution) {}

AudioEncoder::Level AudioEncoder::level_of(const Scope& scope, int64_t width, int64_t stride) {
  Level level{.downsampler = {scope / 3, width, SignalConvolution::strided(scope / 4, width, 2 * width, stride)}};
  for (int64_t index = 0; const int64_t dilation : {1, 3, 9}) {
    const Scope unit = scope / index++ / "block";
    level.residuals.push_back(
        {Layer(unit / 0, width, SignalConvolution::plain(unit / 1, width, width, kKernel, dilation)),
         Layer(unit / 2, width, SignalConvolution::plain(unit / 3, width, width, 1))});
  }
  return level;
}

AudioEncoder::AudioEncoder(const AudioVaeConfig& config, WeightSet& weights)
    : AudioEncoder(config, Scope(weights) / "encoder.block", Scope(weights) / "pre_block") {
  weights.refuse_unclaimed(
      [](std::string_view name) { return !name.starts_with("encoder.") && !name.starts_with("pre_block."); });
}

AudioEncoder::AudioEncoder(const AudioVaeConfig& config, const Scope& encoder, const Scope& block)
    : config_(config),
      ops_(encoder.ops()),
      scale_(config.latents, encoder.weights()),
      in_(SignalConvolution::plain(encoder / 0, 1, config.encoder_width, kKernel)),
      out_(encoder / (std::ssize(config.encoder_strides) + 1), trunk_width(config),
           SignalConvolution::plain(encoder / (std::ssize(config.encoder_strides) + 2), trunk_width(config),
                                    config.decoder.in, 3)),
      shortcut_norm_(LearnedNorm::layer(block / "norm3", config.decoder.in, kLayerNormEps)),
      shortcut_(block / "proj", config.decoder.in, config.latents.channels, {.keep_f32 = true}),
      attention_norm_(LearnedNorm::layer(block / "norm1", config.decoder.in, kLayerNormEps)),
      qkv_(block / "attn.qkv", config.decoder.in, 3 * config.decoder.in, {.bias = false, .keep_f32 = true}),
      attention_out_(block / "attn.proj", config.latents.channels, config.latents.channels, {.keep_f32 = true}),
      feed_forward_norms_{LearnedNorm::layer(block / "norm2", config.latents.channels, kLayerNormEps),
                          LearnedNorm::layer(block / "mlp.norm", config.latents.channels, kLayerNormEps)},
      gate_(block / "mlp.w0", config.latents.channels, 2 * config.latents.channels, {.keep_f32 = true}),
      value_(block / "mlp.w1", config.latents.channels, 2 * config.latents.channels, {.keep_f32 = true}),
      down_(block / "mlp.w2", 2 * config.latents.channels, config.latents.channels, {.keep_f32 = true}),
      mean_(SignalConvolution::plain(Scope(encoder.weights()) / "mean_proj", config.latents.channels,
                                     config.latents.channels, 1)) {
  for (int64_t i = 0; i < std::ssize(config.encoder_strides); ++i)
    levels_.push_back(level_of(encoder / (i + 1) / "block", config.encoder_width << i, config.encoder_strides[i]));
  Layout biases;
  for (const char* name : {"attn.q_bias", "attn.zero_k_bias", "attn.v_bias"})
    biases.push_back(Piece::whole((block / name).name(), {config.decoder.in}, std::ssize(biases) * config.decoder.in));
  qkv_bias_ = &block.weights().declare({.layout = biases, .shape = {3 * config.decoder.in}});
}

Tensor AudioEncoder::encode(const Tensor& samples) const {
  const int64_t length = ceil_div(samples.size(1), config_.hop());
  const Tensor latents = ops_.empty({2, length, config_.latents.channels}, DType::f32);
  for (int64_t side = 0; side < 2; ++side) {
    const Tensor signal = ops_.constant({length * config_.hop(), 1}, 0);
    ops_.copy(ops_.upload(samples[side]), signal.select(1, 0).slice(0, 0, samples.size(1)));
    ops_.copy(mean_(narrowed(features_of(signal))), latents[side]);
  }
  return scale_.to_sampler(ops_.download(latents));
}

Tensor AudioEncoder::through(const Layer& layer, const Tensor& x) const {
  const auto by_channel = [&x](Weight* weight) { return weight->tensor().reshape({x.size(1)}); };
  return layer.convolution(
      snake(ops_, ops_.contiguous(x, DType::f32), by_channel(layer.alpha), by_channel(layer.inverse_alpha)));
}

Tensor AudioEncoder::features_of(const Tensor& signal) const {
  Tensor x = in_(signal);
  for (const Level& level : levels_) {
    for (const auto& [dilated, pointwise] : level.residuals) ops_.add(x, through(pointwise, through(dilated, x)), x);
    x = through(level.downsampler, x);
  }
  return through(out_, x);
}

Tensor AudioEncoder::narrowed(const Tensor& features) const {
  Tensor x = shortcut_(normed(shortcut_norm_, features));
  attention_out_.add_to(x, attend(normed(attention_norm_, features)));
  const Tensor input = normed(feed_forward_norms_[1], normed(feed_forward_norms_[0], x));
  down_.add_to(x, gate_(input, {.activation = Activation::gelu_tanh, .gate = value_(input)}));
  return x;
}

// The heads' results are averaged, and then pooled to the latent channels as by torch's adaptive_avg_pool1d.
Tensor AudioEncoder::attend(const Tensor& x) const {
  const int64_t length = x.size(0);
  const int64_t channels = config_.latents.channels;
  const int64_t dim = x.size(1) / config_.heads;
  const Tensor qkv = split_heads(qkv_(x, {.bias = qkv_bias_->tensor()}), config_.heads, dim);
  const Tensor causal = ops_.table({length, length}, [length](std::span<float> mask) {
    for (int64_t i = 0; i < length * length; ++i)
      mask[i] = i % length <= i / length ? 0 : -std::numeric_limits<float>::infinity();
  });
  const Tensor mixed = join_heads(ops_.attention(qkv[0], qkv[1], qkv[2], {attention_scale(dim), causal}));

  const Tensor pooling = ops_.table({channels, x.size(1)}, [&](std::span<float> matrix) {
    for (int64_t i = 0; i < std::ssize(matrix); ++i) {
      const int64_t start = i / x.size(1) * dim / channels;
      const int64_t stop = ceil_div((i / x.size(1) + 1) * dim, channels);
      matrix[i] = i % dim >= start && i % dim < stop ? 1 / static_cast<float>(config_.heads * (stop - start)) : 0;
    }
  });
  Tensor pooled = ops_.empty({length, channels}, DType::f32);
  ops_.linear(mixed, *ops_.backend().adopt_matrix(pooling), {}, pooled);
  return pooled;
}

}  // namespace mutoscope::h3
