#include "families/ltx2/networks/vae_encoder.h"

namespace mutoscope::ltx2 {
namespace {

ClipConvolution convolution(const VaeEncoderConfig& config, const Scope& scope, int64_t in, int64_t out) {
  return {scope / "conv", in, out, {ClipConvolution::Padding::Time::repeated_and_causal, config.reflects}};
}

Tensor convolved(const ClipConvolution& convolution, const Tensor& frame, const Tensor& residual = {}) {
  return convolution([&frame] { return frame; }, [&residual] { return residual; })();
}

}  // namespace

// diffusers leaves the config's scaling_factor out when it encodes an image. The last convolution's extra channel is
// the variance.
VaeEncoder::VaeEncoder(const VaeEncoderConfig& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      scale_(weights, config.channels),
      conv_in_(convolution(config, Scope(weights) / "encoder.conv_in", 3 * config.patch * config.patch,
                           config.levels[0].width)),
      conv_out_(
          convolution(config, Scope(weights) / "encoder.conv_out", config.levels.back().width, config.channels + 1)) {
  for (const VaeEncoderConfig::Level& own : config.levels) {
    const int64_t index = std::ssize(levels_);
    const Scope scope = index + 1 == std::ssize(config.levels) ? Scope(weights) / "encoder.mid_block"
                                                               : Scope(weights) / "encoder.down_blocks" / index;
    Level& level = levels_.emplace_back(own);
    for (int64_t i = 0; i < own.resnets; ++i) {
      level.resnets.push_back({convolution(config, scope / "resnets" / i / "conv1", own.width, own.width),
                               convolution(config, scope / "resnets" / i / "conv2", own.width, own.width)});
    }
    if (own.block_size() > 1) {
      level.downsampler = convolution(config, scope / "downsamplers.0.conv", own.width,
                                      config.levels[index + 1].width / own.block_size());
    }
  }
  weights.refuse_unclaimed([](std::string_view name) { return name.starts_with("decoder."); });
}

Tensor VaeEncoder::encode(const Tensor& image) const {
  const int64_t side = config_.patch;
  const int64_t rows = image.size(0) / side;
  const int64_t columns = image.size(1) / side;
  // The channels are (colour, column, row) of a patch.
  const Tensor patches = convert(image.reshape({rows, side, columns, side, 3}).permute({0, 2, 4, 3, 1}), DType::f32);
  Tensor x = convolved(conv_in_, ops_.upload(patches.reshape({rows, columns, 3 * side * side})));
  for (const Level& level : levels_) {
    for (const Resnet& resnet : level.resnets)
      x = convolved(resnet.second, activated(convolved(resnet.first, activated(x))), x);
    if (level.downsampler) x = downsample(level, x);
  }
  const Tensor mean = ops_.download(convolved(conv_out_, activated(x)).slice(2, 0, config_.channels));
  return scale_.to_sampler(mean.flatten(0));
}

Tensor VaeEncoder::activated(const Tensor& x) const {
  return ops_.normalize(x, {Norm::Kind::rms, 1e-8F}, ops_.type(), Activation::silu);
}

// The shortcut brings the folded input to the result's width by taking the mean of each run of channels.
Tensor VaeEncoder::downsample(const Level& level, const Tensor& x) const {
  Tensor y = folded(convolved(*level.downsampler, x), level.config);
  const Tensor shortcut = folded(x, level.config);
  const int64_t run = shortcut.size(2) / y.size(2);
  ops_.multiply(shortcut, ops_.constant({1}, 1 / static_cast<float>(run)), shortcut);
  for (int64_t i = 0; i < run; ++i) ops_.add(y, shortcut.unflatten(2, {y.size(2), run}).select(3, i), y);
  return y;
}

// Each block of pixels becomes one pixel, whose channels are (channel, frame, row, column).
Tensor VaeEncoder::folded(const Tensor& x, const VaeEncoderConfig::Level& level) const {
  const int64_t side = level.space_factor;
  const int64_t rows = x.size(0) / side;
  const int64_t columns = x.size(1) / side;
  const Tensor blocks =
      ops_.contiguous(x.reshape({rows, side, columns, side, x.size(2)}).permute({0, 2, 4, 1, 3}), DType::f32);
  const Tensor frames = blocks.reshape({x.count() / (side * side), 1, side * side})
                            .broadcast({x.count() / (side * side), level.time_factor, side * side});
  return ops_.contiguous(frames, DType::f32).reshape({rows, columns, x.size(2) * level.block_size()});
}

}  // namespace mutoscope::ltx2
