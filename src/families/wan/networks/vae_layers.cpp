#include "families/wan/networks/vae_layers.h"

#include "layers/attention.h"

namespace mutoscope::wan {
namespace {

// `frame` is [height, width, channels], and the result is [pixels, channels].
Tensor pixels_of(const Tensor& frame) { return frame.reshape({frame.size(0) * frame.size(1), frame.size(2)}); }

}  // namespace

// The VAE divides a pixel by its L2 norm (at least 1e-12) and multiplies it by sqrt(channels), which is an RMS norm.
LearnedNorm pixel_norm(const Scope& scope, int64_t channels, Shape stored) {
  stored.insert(stored.begin(), channels);
  return LearnedNorm::rms((scope / "gamma").plain(stored, {channels}), scope.ops(),
                          1e-24F / static_cast<float>(channels));
}

Tensor per_pixel(const Linear& layer, const Tensor& frame) {
  return layer(pixels_of(frame), {}, DType::f32).unflatten(0, {frame.size(0), frame.size(1)});
}

Resnet::Resnet(const Scope& scope, int64_t in, int64_t out)
    : norm1_(pixel_norm(scope / "norm1", in)),
      conv1_(scope / "conv1", in, out),
      norm2_(pixel_norm(scope / "norm2", out)),
      conv2_(scope / "conv2", out, out) {
  if (in != out) shortcut_ = Linear(scope / "conv_shortcut", in, out, {.kernel = {1, 1, 1}});
}

Tensor Resnet::operator()(const Tensor& x, CausalConvolution::History& history) const {
  const Tensor h = norm2_(conv1_(norm1_(x, Activation::silu), history), Activation::silu);
  return conv2_(h, history, shortcut_ ? per_pixel(*shortcut_, x) : x);
}

MiddleBlock::MiddleBlock(const Scope& scope, int64_t width)
    : ops_(&scope.ops()),
      before_(scope / "resnets.0", width, width),
      norm_(pixel_norm(scope / "attentions.0.norm", width, {1, 1})),
      qkv_(scope / "attentions.0.to_qkv", width, 3 * width, {.kernel = {1, 1}}),
      out_(scope / "attentions.0.proj", width, width, {.kernel = {1, 1}}),
      after_(scope / "resnets.1", width, width) {}

Tensor MiddleBlock::operator()(const Tensor& x, CausalConvolution::History& history) const {
  return after_(attend_within_frame(before_(x, history)), history);
}

Tensor MiddleBlock::attend_within_frame(const Tensor& x) const {
  const int64_t width = x.size(2);
  const Tensor qkv = split_heads(qkv_(norm_(pixels_of(x))), 1, width);
  out_.add_to(pixels_of(x), join_heads(ops_->attention(qkv[0], qkv[1], qkv[2], {attention_scale(width)})));
  return x;
}

}  // namespace mutoscope::wan
