#include "families/ltx2/networks/vae_encoder.h"

#include <ranges>

#include "layers/convolution.h"

namespace mutoscope::ltx2 {

VaeEncoder::Filter::Filter(const Scope& scope, int64_t in, int64_t out)
    : taps(&(scope / "conv.weight").filter({out, in, 3, 3, 3}, {out, in, 3, 3, 3}, scope.ops().type())),
      bias(&(scope / "conv.bias").plain({out})) {}

// diffusers leaves the config's scaling_factor out when it encodes. The last convolution's extra channel is the
// variance.
VaeEncoder::VaeEncoder(const VaeEncoderConfig& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      scale_(weights, config.channels),
      conv_in_(Scope(weights) / "encoder.conv_in", 3 * config.patch * config.patch, config.levels[0].width),
      conv_out_(Scope(weights) / "encoder.conv_out", config.levels.back().width, config.channels + 1) {
  const auto resnets_of = [](const Scope& scope, const VaeEncoderConfig::Level& own) {
    std::vector<Resnet> resnets;
    resnets.reserve(own.resnets);
    for (int64_t i = 0; i < own.resnets; ++i) {
      resnets.push_back({{scope / "resnets" / i / "conv1", own.width, own.width},
                         {scope / "resnets" / i / "conv2", own.width, own.width}});
    }
    return resnets;
  };
  for (int64_t index = 0; index + 1 < std::ssize(config.levels); ++index) {
    const VaeEncoderConfig::Level& own = config.levels[index];
    const Scope scope = Scope(weights) / "encoder.down_blocks" / index;
    Level& level = levels_.emplace_back(own, resnets_of(scope, own));
    if (own.block_size() > 1)
      level.downsampler.emplace(scope / "downsamplers.0.conv", own.width,
                                config.levels[index + 1].width / own.block_size());
  }
  middle_ = resnets_of(Scope(weights) / "encoder.mid_block", config.levels.back());
  // Each convolution reaches one pixel further.
  for (int64_t after = 0; Level& level : std::views::reverse(levels_)) {
    level.margin = after * level.config.space_factor;
    after = level.margin_before();
  }
  weights.refuse_unclaimed([](std::string_view name) { return name.starts_with("decoder."); });
}

Tensor VaeEncoder::shrink(const Tensor& frame, const Tile& tile, Stream& stream) const {
  const int64_t stride = config_.space_stride();
  Region region = Region{.held = {{{0, frame.size(0) / stride}, {0, frame.size(1) / stride}}}, .wanted = tile}.enlarged(
      stride / config_.patch);
  Tensor x = convolved(conv_in_, patches_of(frame, region), stream);
  for (const Level& level : levels_) {
    for (int64_t margin = level.margin_before(); const Resnet& resnet : level.resnets) {
      x = through(resnet, region.crop(x, margin), stream);
      margin -= 2;
    }
    if (level.downsampler) x = downsampled(level, region.crop(x, level.margin + 1), region, stream);
    if (!x) return {};
  }
  return ops_.contiguous(region.crop(x, 0), DType::f32);
}

Tensor VaeEncoder::finish(const Tensor& features, Stream& stream) const {
  Tensor x = features;
  for (const Resnet& resnet : middle_) x = through(resnet, x, stream);
  const Tensor mean = ops_.download(convolved(conv_out_, activated(x), stream).slice(2, 0, config_.channels));
  return scale_.to_sampler(mean).permute({2, 0, 1});
}

// The result's channels are (colour, column, row) of a patch. Only the patches that the tile needs are uploaded.
Tensor VaeEncoder::patches_of(const Tensor& frame, Region& region) const {
  const int64_t side = config_.patch;
  const Tensor all = frame.unflatten(1, {frame.size(1) / side, side}).unflatten(0, {frame.size(0) / side, side});
  const Tensor patches = convert(region.crop(all.permute({0, 2, 4, 3, 1}), levels_[0].margin_before() + 1), DType::f32);
  return ops_.upload(patches.reshape({patches.size(0), patches.size(1), 3 * side * side}));
}

Tensor VaeEncoder::convolved(const Filter& filter, const Tensor& x, Stream& stream, const Tensor& residual) const {
  std::vector<Tensor>& window = stream.history[filter.taps];
  window.resize(3, config_.reflects ? with_reflected_border(ops_, x) : ops_.operand(x));
  Tensor y = ops_.convolve(window, filter.taps->packed(), {filter.bias->tensor(), residual, config_.reflects ? 0 : 1});
  window.erase(window.begin(), stream.is_still ? window.end() : window.begin() + 1);
  return y;
}

Tensor VaeEncoder::through(const Resnet& resnet, const Tensor& x, Stream& stream) const {
  return convolved(resnet.second, activated(convolved(resnet.first, activated(x), stream)), stream, x);
}

Tensor VaeEncoder::activated(const Tensor& x) const {
  return ops_.normalize(x, {Norm::Kind::rms, 1e-8F}, ops_.type(), Activation::silu);
}

// The clip's first frame fills a block in time by itself. The shortcut brings the folded input to the result's width by
// taking the mean of each run of channels.
Tensor VaeEncoder::downsampled(const Level& level, const Tensor& x, Region& region, Stream& stream) const {
  const Filter& filter = *level.downsampler;
  const size_t copies = stream.unfolded.contains(filter.taps) ? 1 : level.config.time_factor;
  auto& [inputs, outputs] = stream.unfolded[filter.taps];
  outputs.insert(outputs.end(), copies, Region(region).crop(convolved(filter, x, stream), level.margin));
  inputs.insert(inputs.end(), copies, region.crop(x, level.margin));
  if (std::ssize(inputs) < level.config.time_factor) return {};

  const int64_t side = level.config.space_factor;
  for (Tile* tile : {&region.held, &region.wanted}) {
    for (Span& span : *tile) span = {span.start / side, span.count / side};
  }
  Tensor y = folded(std::exchange(outputs, {}), side);
  const Tensor shortcut = folded(std::exchange(inputs, {}), side);
  const int64_t run = shortcut.size(2) / y.size(2);
  ops_.multiply(shortcut, ops_.constant({1}, 1 / static_cast<float>(run)), shortcut);
  for (int64_t i = 0; i < run; ++i) ops_.add(y, shortcut.unflatten(2, {y.size(2), run}).select(3, i), y);
  return y;
}

// Each block of pixels becomes one pixel, whose channels are (channel, frame, row, column).
Tensor VaeEncoder::folded(const std::vector<Tensor>& frames, int64_t side) const {
  const int64_t rows = frames[0].size(0) / side;
  const int64_t columns = frames[0].size(1) / side;
  const int64_t channels = frames[0].size(2) * std::ssize(frames) * side * side;
  Tensor y = ops_.empty({rows, columns, channels}, DType::f32);
  const Tensor blocks = y.unflatten(2, {frames[0].size(2), std::ssize(frames), side, side});
  for (int64_t index = 0; const Tensor& frame : frames) {
    ops_.copy(frame.unflatten(1, {columns, side}).unflatten(0, {rows, side}).permute({0, 2, 4, 1, 3}),
              blocks.select(3, index++));
  }
  return y;
}

}  // namespace mutoscope::ltx2
