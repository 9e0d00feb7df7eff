#include "families/wan/networks/vae.h"

#include <ranges>

#include "layers/pixels.h"

namespace mutoscope::wan {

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
    : config_(config),
      ops_(weights.ops()),
      post_quant_(Scope(weights) / "post_quant_conv", config.channels, config.channels,
                  {.keep_f32 = true, .kernel = {1, 1, 1}}),
      conv_in_(Scope(weights) / "decoder.conv_in", config.channels, config.widths[0]),
      middle_(Scope(weights) / "decoder.mid_block", config.widths[0]),
      norm_out_(pixel_norm(Scope(weights) / "decoder.norm_out", config.widths.back())),
      conv_out_(Scope(weights) / "decoder.conv_out", config.widths.back(),
                3 * config.patch * config.patch * config.upscale * config.upscale) {
  for (size_t i = 0; i + 1 < config.widths.size(); ++i) {
    levels_.emplace_back(config, Scope(weights) / "decoder.up_blocks" / static_cast<int64_t>(i), i);
  }
  // Each convolution reaches one pixel further.
  for (int64_t after = 1; Level& level : std::views::reverse(levels_)) {
    level.margin = after + 2 * config.resnets_per_level;
    after = ceil_div(level.margin + 1, 2);
  }
  weights.refuse_unclaimed(
      [](std::string_view name) { return name.starts_with("encoder.") || name.starts_with("quant_conv."); });
}

Tensor VaeDecoder::start(const Tensor& latent, Stream& stream) const {
  return middle_(conv_in_(per_pixel(post_quant_, denormalize(latent)), stream.history), stream.history);
}

void VaeDecoder::expand(Tensor x, const Tile& tile, Stream& stream, const FrameSink& sink) const {
  const Region region = Region::within(x, tile);
  decode_from_level(0, std::move(x), region, stream, sink);
  stream.started = true;
}

void VaeDecoder::decode_from_level(size_t index, Tensor x, Region region, Stream& stream, const FrameSink& sink) const {
  const Level& level = levels_[index];
  x = region.crop(x, level.margin);
  if (!x.is_contiguous()) x = ops_.contiguous(x, DType::f32);
  const Tensor input = config_.residual && level.space_upsample ? x : Tensor();
  for (const Resnet& resnet : level.resnets) x = resnet(x, stream.history);
  if (!level.space_upsample)
    return sink(pixels_of(region.crop(conv_out_(norm_out_(x, Activation::silu), stream.history), 0)));

  // Doubling time makes two frames, side by side in the channels. The video's first frame is not doubled.
  const int64_t frames = level.time_upsample ? 2 : 1;
  const bool doubles = level.time_upsample && stream.started;
  const int64_t width = x.size(2);
  if (doubles) x = (*level.time_upsample)(x, stream.history);
  for (int64_t frame = doubles ? 0 : frames - 1; frame < frames; ++frame) {
    Tensor y = (*level.space_upsample)(doubles ? x.slice(2, frame * width, (frame + 1) * width) : x);
    if (frame + 1 == frames) x = {};  // This frees `x` before the later levels run.
    if (input) add_shortcut(input, frames, frame, y);
    decode_from_level(index + 1, std::move(y), region.enlarged(2), stream, sink);
  }
}

// An upscaling decoder's channels are (colour, row, column), as in torch's pixel_shuffle. Wan 2.2's patches have the
// column first.
Tensor VaeDecoder::pixels_of(const Tensor& output) const {
  const int64_t side = config_.upscale;
  if (side == 1) return pixels_of_patches(ops_, output, config_.patch);
  return ops_.download(output.unflatten(2, {3, side, side}).permute({0, 3, 1, 4, 2}))
      .reshape({output.size(0) * side, output.size(1) * side, 3});
}

// The result is [height, width, channels].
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

}  // namespace mutoscope::wan
