#include "families/wan/networks/vae_encoder.h"

namespace mutoscope::wan {
namespace {

// Each convolution reads one more of its level's pixels beyond a tile, and a downsampling one reads up to two more.
int64_t margin_of(const VaeEncoderConfig& config) {
  const int64_t stride = int64_t{1} << config.halves_time.size();
  return ceil_div(1 + (2 * config.resnets_per_level + 2) * (stride - 1), stride);
}

}  // namespace

VaeEncoder::VaeEncoder(const Config& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      conv_in_(Scope(weights) / "encoder.conv_in", 3 * config.vae.patch * config.vae.patch, config.widths[0]),
      levels_(levels_of(config, Scope(weights) / "encoder.down_blocks")),
      middle_(Scope(weights) / "encoder.mid_block", config.widths.back()),
      norm_out_(pixel_norm(Scope(weights) / "encoder.norm_out", config.widths.back())),
      conv_out_(Scope(weights) / "encoder.conv_out", config.widths.back(), 2 * config.vae.channels),
      quant_(Scope(weights) / "quant_conv", 2 * config.vae.channels, 2 * config.vae.channels,
             {.keep_f32 = true, .kernel = {1, 1, 1}}),
      margin_(margin_of(config)) {
  weights.refuse_unclaimed(
      [](std::string_view name) { return name.starts_with("decoder.") || name.starts_with("post_quant_conv."); });
}

// Wan 2.1 numbers all of its layers in one sequence, and Wan 2.2 numbers them within each level.
std::vector<VaeEncoder::Level> VaeEncoder::levels_of(const Config& config, const Scope& blocks) {
  std::vector<Level> levels(config.widths.size() - 1);
  for (int64_t index = 0, layer = 0; index < std::ssize(levels); ++index) {
    Level& level = levels[index];
    const int64_t out = config.widths[index + 1];
    for (int64_t i = 0; i < config.resnets_per_level; ++i, ++layer) {
      level.resnets.emplace_back(config.vae.residual ? blocks / index / "resnets" / i : blocks / layer,
                                 i == 0 ? config.widths[index] : out, out);
    }
    if (index == std::ssize(config.halves_time)) break;
    const Scope downsampler = config.vae.residual ? blocks / index / "downsampler" : blocks / layer++;
    level.space_downsample = DownsampleConvolution(downsampler / "resample.1", out);
    if (config.halves_time[index])
      level.time_downsample = CausalConvolution(downsampler / "time_conv", out, out, {3, 1, 1});
  }
  return levels;
}

Tensor VaeEncoder::shrink(const Tensor& frame, const Tile& tile, Stream& stream) const {
  const int64_t stride = config_.vae.space_stride();
  const Tensor blocks =
      frame.reshape({frame.size(0) / stride, stride, frame.size(1) / stride, stride, 3}).permute({0, 2, 1, 3, 4});
  Region region = Region::within(blocks, tile);
  Tensor x = conv_in_(to_patches(region.crop(blocks, margin_)), stream.history);
  int64_t position = stream.frames++;
  for (size_t index = 0; index + 1 < levels_.size(); ++index) {
    x = run_level(index, std::move(x), position, stream);
    if (!x) return {};
    if (levels_[index].time_downsample) position /= 2;
  }
  return region.crop(x, 0);
}

Tensor VaeEncoder::finish(Tensor x, Stream& stream) const {
  x = middle_(run_level(levels_.size() - 1, std::move(x), 0, stream), stream.history);
  x = per_pixel(quant_, conv_out_(norm_out_(x, Activation::silu), stream.history));
  return normalize(ops_.download(x.slice(2, 0, config_.vae.channels)));
}

// `blocks` holds each latent's pixels, [rows, columns, stride, stride, 3]. The result is a frame whose channels are
// (colour, column, row) of a patch.
Tensor VaeEncoder::to_patches(const Tensor& blocks) const {
  const int64_t patch = config_.vae.patch;
  const int64_t side = blocks.size(2) / patch;
  return ops_.upload(blocks.unflatten(3, {side, patch}).unflatten(2, {side, patch}).permute({0, 2, 1, 4, 6, 5, 3}))
      .reshape({blocks.size(0) * side, blocks.size(1) * side, 3 * patch * patch});
}

// `position` counts the frames that have reached this level. Halving time keeps the even frames. The first frame is a
// still image, so it is not mixed in time.
Tensor VaeEncoder::run_level(size_t index, Tensor x, int64_t position, Stream& stream) const {
  const Level& level = levels_[index];
  std::vector inputs{config_.vae.residual ? x : Tensor()};
  for (const Resnet& resnet : level.resnets) x = resnet(x, stream.history);
  if (level.space_downsample) x = (*level.space_downsample)(x);
  if (level.time_downsample) {
    const Tensor mixed = (*level.time_downsample)(x, stream.history);
    if (position % 2 == 1) {
      stream.waiting[index] = inputs[0];
      return {};
    }
    inputs.insert(inputs.begin(), std::exchange(stream.waiting[index], {}));
    if (position > 0) x = mixed;
  }
  return config_.vae.residual ? ops_.add(x, shortcut(inputs, x.shape())) : x;
}

// Each output channel is the mean of a run of (channel, frame, row, column) in its block of the level's inputs. An
// absent frame is zeros.
Tensor VaeEncoder::shortcut(const std::vector<Tensor>& inputs, const Shape& output) const {
  const int64_t height = output[0];
  const int64_t width = output[1];
  const int64_t side = inputs.back().size(0) / height;
  const int64_t channels = inputs.back().size(2);
  const int64_t frames = std::ssize(inputs);
  const Tensor blocks = ops_.empty({height, width, channels, frames, side, side}, DType::f32);
  for (int64_t frame = 0; frame < frames; ++frame) {
    const Tensor target = blocks.select(3, frame).permute({0, 3, 1, 4, 2});
    ops_.copy(inputs[frame] ? inputs[frame].reshape(target.shape()) : ops_.constant({1}, 0).broadcast(target.shape()),
              target);
  }
  const int64_t run = blocks.count() / element_count(output);
  const Tensor runs = blocks.reshape({height, width, output[2], run});
  Tensor mean = ops_.contiguous(runs.select(3, 0), DType::f32);
  for (int64_t i = 1; i < run; ++i) ops_.add(mean, runs.select(3, i), mean);
  ops_.multiply(mean, ops_.constant({output[2]}, 1 / static_cast<float>(run)), mean);
  return mean;
}

// `mean` is [height, width, channels].
Tensor VaeEncoder::normalize(const Tensor& mean) const {
  Tensor latent = convert(mean.permute({2, 0, 1}), DType::f32);
  for (int64_t channel = 0; !latent.is_placeholder() && channel < latent.size(0); ++channel) {
    const std::span<float> values = latent[channel].floats();
    for (float& value : values) value = (value - config_.vae.mean[channel]) / config_.vae.deviation[channel];
  }
  return latent;
}

}  // namespace mutoscope::wan
