#include "families/ltx2/networks/vae.h"

#include <ranges>

#include "layers/pixels.h"

namespace mutoscope::ltx2 {
namespace {

ClipConvolution convolution(const VaeConfig& config, const Scope& scope, int64_t in, int64_t out) {
  using Time = ClipConvolution::Padding::Time;
  return {scope / "conv", in, out, {config.causal ? Time::repeated_and_causal : Time::repeated, config.reflects}};
}

Frames cropped(Frames x, Region& region, int64_t margin) {
  const Region before = region;
  region.crop(Tensor::placeholder({region.held[0].count, region.held[1].count}), margin);
  return each_frame(std::move(x), [before, margin](const Tensor& frame) { return Region(before).crop(frame, margin); });
}

}  // namespace

VaeDecoder::VaeDecoder(const VaeConfig& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      scale_(weights, config.channels, config.scaling),
      conv_in_(convolution(config, Scope(weights) / "decoder.conv_in", config.channels, config.levels[0].width)),
      conv_out_(convolution(config, Scope(weights) / "decoder.conv_out", config.levels.back().width,
                            3 * config.patch * config.patch)) {
  for (const VaeConfig::Level& own : config.levels) {
    const int64_t index = std::ssize(levels_);
    const Scope scope =
        index == 0 ? Scope(weights) / "decoder.mid_block" : Scope(weights) / "decoder.up_blocks" / (index - 1);
    Level& level = levels_.emplace_back(own);
    if (own.upsamples()) {
      level.upsampler = convolution(config, scope / "upsamplers.0.conv", config.levels[index - 1].width,
                                    own.width * own.time_factor * own.space_factor * own.space_factor);
    }
    for (int64_t i = 0; i < own.resnets; ++i) {
      level.resnets.push_back({convolution(config, scope / "resnets" / i / "conv1", own.width, own.width),
                               convolution(config, scope / "resnets" / i / "conv2", own.width, own.width)});
    }
  }
  // Each convolution reaches one pixel further.
  for (int64_t after = 1; Level& level : std::views::reverse(levels_)) {
    level.margin = after + 2 * level.config.resnets;
    after = ceil_div(level.margin, level.config.space_factor) + 1;
  }
  weights.refuse_unclaimed([](std::string_view name) { return name.starts_with("encoder."); });
}

Frames VaeDecoder::decode(Frames latents, Region region) const {
  Frames x = cropped(std::move(latents), region, levels_[0].margin + 1);
  x = conv_in_(each_frame(std::move(x), [this](const Tensor& frame) { return ops_.upload(frame); }));
  for (const Level& level : levels_) {
    if (level.upsampler) {
      x = upsample(level, cropped(std::move(x), region, ceil_div(level.margin, level.config.space_factor) + 1));
      region = region.enlarged(level.config.space_factor);
    }
    for (int64_t margin = level.margin; const Resnet& resnet : level.resnets) {
      auto [input, skipped] = fork(cropped(std::move(x), region, margin));
      x = resnet.second(activated(resnet.first(activated(std::move(input)))), std::move(skipped));
      margin -= 2;
    }
  }
  x = cropped(conv_out_(activated(std::move(x))), region, 0);
  return each_frame(std::move(x),
                    [this](const Tensor& patches) { return pixels_of_patches(ops_, patches, config_.patch); });
}

Frames VaeDecoder::activated(Frames x) const {
  return each_frame(std::move(x), [this](const Tensor& frame) {
    return ops_.normalize(frame, {Norm::Kind::rms, 1e-8F}, ops_.type(), Activation::silu);
  });
}

// The convolution's channels are (channel, frame, row, column) of a block. The clip's first frame is a still image, and
// is not doubled.
Frames VaeDecoder::upsample(const Level& level, Frames x) const {
  const int64_t frames = level.config.time_factor;
  const int64_t side = level.config.space_factor;
  const int64_t width = level.config.width;
  Frames repeated;
  if (level.config.residual) {
    std::tie(x, repeated) = fork(std::exchange(x, {}));
    repeated = each_frame(std::move(repeated), [this, channels = width * frames * side * side](const Tensor& frame) {
      const Shape tiled{frame.size(0), frame.size(1), channels / frame.size(2), frame.size(2)};
      return ops_.contiguous(frame.unsqueeze(2).broadcast(tiled), DType::f32).reshape({tiled[0], tiled[1], channels});
    });
  }
  return [=, this, source = (*level.upsampler)(std::move(x), std::move(repeated)), blocks = Tensor(),
          next = frames - 1]() mutable {
    if (!blocks) blocks = source();
    if (!blocks) return Tensor();
    const Tensor own = blocks.unflatten(2, {width, frames, side, side}).select(3, next);
    next = (next + 1) % frames;
    if (next == 0) blocks = {};
    return ops_.contiguous(own.permute({0, 3, 1, 4, 2}), DType::f32)
        .reshape({own.size(0) * side, own.size(1) * side, width});
  };
}

}  // namespace mutoscope::ltx2
