#include "families/ltx2/networks/audio_vae.h"

namespace mutoscope::ltx2 {
namespace {

Tensor normed_and_activated(Ops& ops, const Tensor& x) {
  return ops.normalize(x, {Norm::Kind::rms, 1e-6F}, DType::f32, Activation::silu);
}

}  // namespace

AudioConvolution::AudioConvolution(const Scope& scope, int64_t in, int64_t out, int64_t side)
    : ops(&scope.ops()),
      filter(&(scope / "conv.weight").filter({out, in, side, side}, {out, in, 1, side, side}, DType::f32)),
      bias(&(scope / "conv.bias").plain({out})) {}

// All sides get the padding that the top needs, and the surplus on the other three sides is cropped.
Tensor AudioConvolution::operator()(const Tensor& x) const {
  const int64_t padding = filter->declaration().shape[3] - 1;
  const Tensor frame = x.is_contiguous() ? x : ops->contiguous(x, DType::f32);
  const Tensor y = ops->convolve({&frame, 1}, filter->packed(), {.bias = bias->tensor(), .padding = padding});
  return y.slice(0, 0, x.size(0)).slice(1, padding / 2, padding / 2 + x.size(1));
}

AudioResnet::AudioResnet(const Scope& scope, int64_t in, int64_t out)
    : first(scope / "conv1", in, out), second(scope / "conv2", out, out) {
  if (in != out) shortcut.emplace(scope / "nin_shortcut", in, out, 1);
}

Tensor AudioResnet::operator()(const Tensor& x) const {
  Ops& ops = *first.ops;
  return ops.add(second(normed_and_activated(ops, first(normed_and_activated(ops, x)))), shortcut ? (*shortcut)(x) : x);
}

// The second half of the last convolution's channels is the variance.
AudioEncoder::AudioEncoder(const AudioEncoderConfig& config, WeightSet& weights)
    : config_(config.vae),
      ops_(weights.ops()),
      scale_(weights, config_.channels * config_.mel_bins / AudioVaeConfig::kStride),
      conv_in_(Scope(weights) / "encoder.conv_in", 2, config_.base_width),
      conv_out_(Scope(weights) / "encoder.conv_out",
                config_.resnets_per_level > 1 ? config_.widths.back() : config_.base_width, 2 * config_.channels) {
  const Scope root = Scope(weights) / "encoder";
  int64_t width = config_.base_width;
  for (int64_t number = 0; number < std::ssize(config_.widths); ++number) {
    AudioLevel& level = levels_.emplace_back();
    // A level has one resnet fewer than the decoder's.
    for (int64_t i = 0; i + 1 < config_.resnets_per_level; ++i) {
      level.resnets.emplace_back(root / "down" / number / "block" / i, width, config_.widths[number]);
      width = config_.widths[number];
    }
    if (number + 1 < std::ssize(config_.widths))
      level.resampler.emplace(root / "down" / number / "downsample", width, width);
  }
  levels_.push_back({{{root / "mid.block_1", width, width}, {root / "mid.block_2", width, width}}});
  weights.refuse_unclaimed([](std::string_view name) { return name.starts_with("decoder."); });
}

Tensor AudioEncoder::encode(const Tensor& spectrogram) const {
  Tensor x = conv_in_(ops_.upload(spectrogram));
  for (const auto& [resnets, downsampler] : levels_) {
    for (const AudioResnet& resnet : resnets) x = resnet(x);
    if (!downsampler) continue;
    // A stride of 2 with zeros above and to the right keeps the even rows and the odd columns.
    const Tensor blocks = (*downsampler)(x).unflatten(1, {x.size(1) / 2, 2}).unflatten(0, {x.size(0) / 2, 2});
    x = ops_.contiguous(blocks.select(3, 1).select(1, 0), DType::f32);
  }
  const Tensor mean =
      ops_.download(conv_out_(normed_and_activated(ops_, x)).slice(2, 0, config_.channels).permute({0, 2, 1}));
  return scale_.to_sampler(mean.flatten(1)).reshape(mean.shape()).permute({1, 0, 2});
}

AudioDecoder::AudioDecoder(const AudioVaeConfig& config, WeightSet& weights)
    : ops_(weights.ops()),
      scale_(weights, config.channels * config.mel_bins / AudioVaeConfig::kStride),
      conv_in_(Scope(weights) / "decoder.conv_in", config.channels, config.widths.back()),
      conv_out_(Scope(weights) / "decoder.conv_out", config.widths[0], config.output_channels) {
  const Scope root = Scope(weights) / "decoder";
  int64_t width = config.widths.back();
  levels_.push_back({{{root / "mid.block_1", width, width}, {root / "mid.block_2", width, width}}});
  for (int64_t number = std::ssize(config.widths) - 1; number >= 0; --number) {
    AudioLevel& level = levels_.emplace_back();
    for (int64_t i = 0; i < config.resnets_per_level; ++i) {
      level.resnets.emplace_back(root / "up" / number / "block" / i, width, config.widths[number]);
      width = config.widths[number];
    }
    if (number > 0) level.resampler.emplace(root / "up" / number / "upsample.conv", width, width);
  }
  weights.refuse_unclaimed([](std::string_view name) { return name.starts_with("encoder."); });
}

Tensor AudioDecoder::decode(const Tensor& latents) const {
  const Tensor by_moment = latents.permute({1, 0, 2});
  const Tensor tokens = convert(by_moment, DType::f32).reshape({latents.size(1), latents.size(0) * latents.size(2)});
  Tensor x = conv_in_(ops_.upload(scale_.to_vae(tokens).reshape(by_moment.shape()).permute({0, 2, 1})));
  for (const auto& [resnets, upsampler] : levels_) {
    for (const AudioResnet& resnet : resnets) x = resnet(x);
    if (!upsampler) continue;
    const Tensor repeated = x.unsqueeze(1).unsqueeze(3).broadcast({x.size(0), 2, x.size(1), 2, x.size(2)});
    x = (*upsampler)(ops_.contiguous(repeated, DType::f32).reshape({2 * x.size(0), 2 * x.size(1), x.size(2)}));
    x = x.slice(0, 1, x.size(0));  // The first time step is not doubled.
  }
  x = conv_out_(normed_and_activated(ops_, x));
  return ops_.contiguous(x.permute({0, 2, 1}), DType::f32).reshape({x.size(0), x.size(2) * x.size(1)});
}

}  // namespace mutoscope::ltx2
