#include "models/wan/vae.h"

#include "layers/attention.h"

namespace mutoscope::wan {
namespace {

// The VAE divides by a pixel's length, but by no less than 1e-12, and multiplies by sqrt(channels): an RMS norm.
LearnedNorm pixel_norm(const Scope& scope, int64_t channels, Shape stored = {1, 1, 1}) {
  stored.insert(stored.begin(), channels);
  return LearnedNorm::rms((scope / "gamma").plain(stored, {channels}), scope.ops(),
                          1e-24F / static_cast<float>(channels));
}

// [height, width, channels] to [pixels, channels]
Tensor pixels_of(const Tensor& frame) { return frame.reshape({frame.size(0) * frame.size(1), frame.size(2)}); }

Tensor per_pixel(const Linear& layer, const Tensor& frame) {
  return layer(pixels_of(frame), {}, DType::f32).unflatten(0, {frame.size(0), frame.size(1)});
}

}  // namespace

VaeDecoder::Resnet::Resnet(const Scope& scope, int64_t in, int64_t out)
    : norm1(pixel_norm(scope / "norm1", in)),
      conv1(scope / "conv1", in, out),
      norm2(pixel_norm(scope / "norm2", out)),
      conv2(scope / "conv2", out, out) {
  if (in != out) shortcut = Linear(scope / "conv_shortcut", in, out, {.kernel = {1, 1, 1}});
}

Tensor VaeDecoder::Resnet::operator()(const Tensor& x, Stream& stream) const {
  const Tensor h = norm2(conv1(norm1(x, Activation::silu), stream.history), Activation::silu);
  return conv2(h, stream.history, shortcut ? per_pixel(*shortcut, x) : x);
}

VaeDecoder::Level::Level(const VaeConfig& config, const Scope& scope, size_t index) {
  // Wan 2.1's upsamplers halve the channels, and Wan 2.2's keep them.
  const int64_t narrowing = config.residual ? 1 : 2;
  const int64_t in = index == 0 ? config.widths[0] : config.widths[index] / narrowing;
  const int64_t out = config.widths[index + 1];
  for (int64_t i = 0; i < config.resnets_per_level; ++i)
    resnets.emplace_back(scope / "resnets" / i, i == 0 ? in : out, out);
  if (index == config.doubles_time.size()) return;
  const Scope upsampler = scope / (config.residual ? "upsampler" : "upsamplers.0");
  if (config.doubles_time[index]) time_upsample = CausalConvolution(upsampler / "time_conv", out, 2 * out, {3, 1, 1});
  space_upsample = UpsampleConvolution(upsampler / "resample.1", out, out / narrowing);
}

VaeDecoder::VaeDecoder(const VaeConfig& config, WeightSet& weights)
    : VaeDecoder(config, Scope(weights), Scope(weights) / "decoder.mid_block") {
  weights.refuse_unclaimed(
      [](std::string_view name) { return name.starts_with("encoder.") || name.starts_with("quant_conv."); });
}

VaeDecoder::VaeDecoder(const VaeConfig& config, const Scope& root, const Scope& middle)
    : config_(config),
      ops_(root.ops()),
      post_quant_(root / "post_quant_conv", config.channels, config.channels, {.keep_f32 = true, .kernel = {1, 1, 1}}),
      conv_in_(root / "decoder.conv_in", config.channels, config.widths[0]),
      before_attention_(middle / "resnets.0", config.widths[0], config.widths[0]),
      attention_norm_(pixel_norm(middle / "attentions.0.norm", config.widths[0], {1, 1})),
      attention_qkv_(middle / "attentions.0.to_qkv", config.widths[0], 3 * config.widths[0], {.kernel = {1, 1}}),
      attention_out_(middle / "attentions.0.proj", config.widths[0], config.widths[0], {.kernel = {1, 1}}),
      after_attention_(middle / "resnets.1", config.widths[0], config.widths[0]),
      norm_out_(pixel_norm(root / "decoder.norm_out", config.widths.back())),
      conv_out_(root / "decoder.conv_out", config.widths.back(), 3 * config.patch * config.patch) {
  for (size_t i = 0; i + 1 < config.widths.size(); ++i) {
    levels_.emplace_back(config, root / "decoder.up_blocks" / static_cast<int64_t>(i), i);
  }
}

void VaeDecoder::decode(const Tensor& latent, Stream& stream, const FrameSink& sink) const {
  Tensor x = conv_in_(per_pixel(post_quant_, denormalize(latent)), stream.history);
  x = after_attention_(attend_within_frame(before_attention_(x, stream)), stream);
  decode_from_level(0, std::move(x), stream, sink);
  stream.started = true;
}

void VaeDecoder::decode_from_level(size_t index, Tensor x, Stream& stream, const FrameSink& sink) const {
  const Level& level = levels_[index];
  const Tensor input = config_.residual && level.space_upsample ? x : Tensor();
  for (const Resnet& resnet : level.resnets) x = resnet(x, stream);
  if (!level.space_upsample) return sink(to_pixels(x, stream));

  // Doubling time makes two frames, side by side in the channels. The video's first frame is a still, and stays one.
  const int64_t frames = level.time_upsample ? 2 : 1;
  const bool doubles = level.time_upsample && stream.started;
  const int64_t width = x.size(2);
  if (doubles) x = (*level.time_upsample)(x, stream.history);
  for (int64_t frame = doubles ? 0 : frames - 1; frame < frames; ++frame) {
    Tensor y = (*level.space_upsample)(doubles ? x.slice(2, frame * width, (frame + 1) * width) : x);
    if (frame + 1 == frames) x = {};  // frees it while the later levels run
    if (input) add_shortcut(input, frames, frame, y);
    decode_from_level(index + 1, std::move(y), stream, sink);
  }
}

// To [height, width, channels].
Tensor VaeDecoder::denormalize(const Tensor& latent) const {
  return ops_.table({latent.size(1), latent.size(2), config_.channels}, [&](std::span<float> values) {
    const Tensor channels_last = convert(latent.permute({1, 2, 0}), DType::f32);
    const std::span<const float> normalized = channels_last.floats();
    for (size_t i = 0; i < values.size(); ++i) {
      const size_t channel = i % config_.mean.size();
      values[i] = normalized[i] * config_.deviation[channel] + config_.mean[channel];
    }
  });
}

Tensor VaeDecoder::attend_within_frame(const Tensor& x) const {
  const int64_t width = x.size(2);
  const Tensor qkv = split_heads(attention_qkv_(attention_norm_(pixels_of(x))), 1, width);
  attention_out_.add_to(pixels_of(x), join_heads(ops_.attention(qkv[0], qkv[1], qkv[2], {attention_scale(width)})));
  return x;
}

// Repeats each of the level's input channels until they fill (channel, frame, row, column) of the upsampled block.
void VaeDecoder::add_shortcut(const Tensor& input, int64_t frames, int64_t frame, const Tensor& y) const {
  const int64_t height = input.size(0);
  const int64_t width = input.size(1);
  const int64_t out = y.size(2);
  const int64_t repeats = out * frames * 4 / input.size(2);
  const Tensor repeated = ops_.empty({height, width, input.size(2), repeats}, DType::f32);
  for (int64_t i = 0; i < repeats; ++i) ops_.copy(input, repeated.select(3, i));
  const Tensor blocks = repeated.reshape({height, width, out, frames, 2, 2}).select(3, frame);
  const Tensor target = y.reshape({height, 2, width, 2, out});
  ops_.add(target, blocks.permute({0, 3, 1, 4, 2}), target);
}

// The last convolution's channels are (colour, column, row) of a patch.
Tensor VaeDecoder::to_pixels(const Tensor& x, Stream& stream) const {
  const int64_t patch = config_.patch;
  const Tensor patches = conv_out_(norm_out_(x, Activation::silu), stream.history).unflatten(2, {3, patch, patch});
  return ops_.download(patches.permute({0, 4, 1, 3, 2})).reshape({x.size(0) * patch, x.size(1) * patch, 3});
}

}  // namespace mutoscope::wan
