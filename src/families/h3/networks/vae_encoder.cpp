#include "families/h3/networks/vae_encoder.h"

#include "families/h3/networks/tiles.h"
#include "layers/convolution.h"

namespace mutoscope::h3 {
namespace {

Tensor normalised_pixels(const Tensor& levels) {
  if (levels.is_placeholder()) return Tensor::placeholder(levels.shape());
  Tensor pixels = Tensor::empty(levels.shape());
  for (int64_t row = 0; row < levels.size(0); ++row) {
    const std::byte* level = levels[row].data();
    const std::span<float> values = pixels[row].floats();
    for (size_t i = 0; float& value : values) {
      value = (static_cast<float>(level[i]) / 255 - kPixelMean[i % 3]) / kPixelDeviation[i % 3];
      ++i;
    }
  }
  return pixels;
}

// `layer` is a 1x1x1 convolution, and `x` is a contiguous frame.
Tensor pointwise(const Linear& layer, const Tensor& x) {
  return layer(x.flatten(0), {}, DType::f32).unflatten(0, {x.size(0), x.size(1)});
}

}  // namespace

VaeEncoder::Convolution::Convolution(const Scope& scope, int64_t in, int64_t out, int64_t space_stride,
                                     int64_t time_stride)
    : ops_(&scope.ops()),
      space_stride_(space_stride),
      time_stride_(time_stride),
      bias_(&(scope / "bias").plain({out})) {
  const Shape stored{out, in, 3, 3, 3};
  filter_ = space_stride == 1 ? &(scope / "weight").filter(stored, stored, ops_->type())
                              : &scope.weights().declare({.layout = {Piece::whole((scope / "weight").name(), stored)},
                                                          .shape = {out, 4 * in, 3, 2, 2},
                                                          .form = Declaration::Form::filter,
                                                          .dtype = ops_->type(),
                                                          .transform = fold_downsample});
}

Tensor VaeEncoder::Convolution::operator()(const Tensor& x, History& history, const Tensor& residual) const {
  auto& [frames, count] = history[this];
  frames.push_back(padded(x));
  Tensor y;
  if (count++ % time_stride_ == 0) y = ops_->convolve(frames, filter_->packed(), {bias_->tensor(), residual});
  if (frames.size() == 3) frames.erase(frames.begin());
  return y;
}

// With a stride of 2, the padding lies below and to the right, and the frame is cut into blocks of 2x2 pixels. The
// filter has zeros for the further row and column that complete those blocks.
Tensor VaeEncoder::Convolution::padded(const Tensor& x) const {
  if (space_stride_ == 1) return with_reflected_border(*ops_, x);
  const int64_t height = x.size(0);
  const int64_t width = x.size(1);
  const Tensor frame = ops_->empty({height + 2, width + 2, x.size(2)}, ops_->type());
  const Tensor upper = frame.slice(0, 0, height);
  ops_->copy(x, upper.slice(1, 0, width));
  ops_->copy(upper.slice(1, width - 2, width), upper.slice(1, width, width + 2));
  ops_->copy(frame.slice(0, height - 2, height), frame.slice(0, height, height + 2));
  const Tensor blocks = frame.reshape({height / 2 + 1, 2, width / 2 + 1, 2 * x.size(2)}).permute({0, 2, 1, 3});
  return ops_->contiguous(blocks, ops_->type()).flatten(2);
}

VaeEncoder::Resnet::Resnet(const VaeConfig& config, const Scope& scope, int64_t in, int64_t out)
    : first_norm(scope / "norm1", in, config.groups, config.encoder_eps),
      first(scope / "conv1", in, out),
      second_norm(scope / "norm2", out, config.groups, config.encoder_eps),
      second(scope / "conv2", out, out) {
  if (in != out) shortcut.emplace(scope / "conv_shortcut", in, out, LinearOptions{.kernel = {1, 1, 1}});
}

VaeEncoder::VaeEncoder(const VaeConfig& config, WeightSet& weights)
    : ops_(weights.ops()),
      channels_(config.latents.channels),
      scale_(config.latents, weights),
      in_(Scope(weights) / "encoder.conv_in", 3, config.widths[0]),
      out_norm_(Scope(weights) / "encoder.norm_out", config.widths.back(), config.groups, config.encoder_eps),
      out_(Scope(weights) / "encoder.conv_out", config.widths.back(), 2 * channels_),
      quant_(Scope(weights) / "quant_conv", 2 * channels_, 2 * channels_, {.keep_f32 = true, .kernel = {1, 1, 1}}) {
  int64_t width = config.widths[0];
  for (int64_t i = 0; i < std::ssize(config.widths); ++i) {
    const Scope scope = Scope(weights) / "encoder.down_blocks" / i;
    Level& level = levels_.emplace_back();
    for (int64_t j = 0; j < config.resnets; ++j)
      level.resnets.emplace_back(config, scope / "resnets" / j, std::exchange(width, config.widths[i]),
                                 config.widths[i]);
    if (config.space_strides[i] > 1)
      level.downsampler.emplace(scope / "downsamplers.0.conv", width, width, config.space_strides[i],
                                config.time_strides[i]);
  }
  weights.refuse_unclaimed([](std::string_view name) { return !name.starts_with("encoder."); });
}

Tensor VaeEncoder::encode_tile(std::span<const Tensor> frames, Span rows, Span columns) const {
  const Tensor moments =
      ops_.empty({ceil_div(std::ssize(frames), kTimeStride), rows.count, columns.count, 2 * channels_}, DType::f32);
  Convolution::History history;
  for (int64_t latent = 0; const Tensor& frame : frames) {
    const Tensor tile = block_of(frame, {rows.start * kSpaceStride, rows.count * kSpaceStride},
                                 {columns.start * kSpaceStride, columns.count * kSpaceStride});
    if (const Tensor y = encode_frame(ops_.upload(normalised_pixels(tile)), history)) ops_.copy(y, moments[latent++]);
  }
  return ops_.download(moments);
}

Tensor VaeEncoder::encode_frame(Tensor x, Convolution::History& history) const {
  x = in_(x, history);
  for (const Level& level : levels_) {
    for (const Resnet& resnet : level.resnets) {
      const Tensor hidden = resnet.first(activated(resnet.first_norm, x), history);
      x = resnet.second(activated(resnet.second_norm, hidden), history,
                        resnet.shortcut ? pointwise(*resnet.shortcut, x) : x);
    }
    if (level.downsampler) x = (*level.downsampler)(x, history);
    if (!x) return x;
  }
  return pointwise(quant_, out_(activated(out_norm_, x), history));
}

}  // namespace mutoscope::h3
