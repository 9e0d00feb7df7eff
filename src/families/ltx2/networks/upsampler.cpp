#include "families/ltx2/networks/upsampler.h"

#include "core/text.h"
#include "mutoscope/error.h"
#include "settings/message.h"

namespace mutoscope::ltx2 {
namespace {

constexpr int64_t kGroups = 32;
constexpr ClipConvolution::Padding kZeros{ClipConvolution::Padding::Time::zeros};

}  // namespace

UpsamplerConfig UpsamplerConfig::of(const Checkpoint& checkpoint) {
  const auto shape_of = [&](const std::string& name) {
    const auto found = checkpoint.tensors.find(name);
    return found == checkpoint.tensors.end() ? Shape() : found->second.shape;
  };
  const Shape first = shape_of("initial_conv.weight");
  if (first.size() != 5 || element_count(first) == 0 || first[0] % kGroups != 0) {
    throw InputError(
        message(checkpoint.name, ": is not an LTX latent upsampler. {upsampler} needs the spatial x2 one"));
  }
  UpsamplerConfig config{.channels = first[1], .width = first[0], .blocks = 0, .doubler = "upsampler.0"};
  if (shape_of(config.doubler + ".weight").empty()) config.doubler = "upsampler.conv";
  if (shape_of(config.doubler + ".weight") != Shape{4 * config.width, config.width, 3, 3}) {
    throw InputError(
        message(checkpoint.name, ": does not double the height and width. {upsampler} needs the spatial x2 one"));
  }
  while (!shape_of(concat("res_blocks.", config.blocks, ".conv1.weight")).empty()) ++config.blocks;
  return config;
}

Upsampler::Layer::Layer(const Scope& convolution, const Scope& norm, int64_t in, int64_t out)
    : ops(&norm.ops()), convolution(convolution, in, out, kZeros), norm(norm, out, kGroups, 1e-5F) {}

// A group's statistics span the whole clip.
Tensor Upsampler::Layer::operator()(const Tensor& clip) const {
  return norm(whole_clip(*ops, convolution(frames_of(clip)), clip.size(0)));
}

Blocks<Upsampler::Resnet> Upsampler::resnets_of(const UpsamplerConfig& config, const Scope& scope) {
  return {scope.weights(), config.blocks, [&](int64_t i) {
            return Resnet{{{scope / i / "conv1", scope / i / "norm1", config.width, config.width},
                           {scope / i / "conv2", scope / i / "norm2", config.width, config.width}}};
          }};
}

Upsampler::Upsampler(const UpsamplerConfig& config, WeightSet& weights)
    : ops_(weights.ops()),
      first_(Scope(weights) / "initial_conv", Scope(weights) / "initial_norm", config.channels, config.width),
      before_(resnets_of(config, Scope(weights) / "res_blocks")),
      doubling_filter_(
          &(Scope(weights) / config.doubler / "weight")
               .filter({4 * config.width, config.width, 3, 3}, {4 * config.width, config.width, 1, 3, 3}, ops_.type())),
      doubling_bias_(&(Scope(weights) / config.doubler / "bias").plain({4 * config.width})),
      after_(resnets_of(config, Scope(weights) / "post_upsample_res_blocks")),
      last_(Scope(weights) / "final_conv", config.width, config.channels, kZeros) {
  weights.stream(weights.block_count());
  // The blur kernel is used only for factors other than 2.
  weights.refuse_unclaimed([](std::string_view name) { return name == "upsampler.blur_down.kernel"; });
}

Tensor Upsampler::operator()(const Tensor& latents) const {
  Tensor x = ops_.activate(first_(ops_.upload(latents)), Activation::silu);
  x = through(after_, doubled(through(before_, std::move(x))));
  return ops_.download(whole_clip(ops_, last_(frames_of(x)), x.size(0)));
}

Tensor Upsampler::through(const Blocks<Resnet>& resnets, Tensor x) const {
  resnets.for_each([&](const Resnet& resnet, int64_t) {
    const Tensor h = resnet[1](ops_.activate(resnet[0](x), Activation::silu));
    ops_.add(h, x, h);
    x = ops_.activate(h, Activation::silu);
  });
  return x;
}

// The convolution's channels are (channel, row, column) of a block.
Tensor Upsampler::doubled(const Tensor& clip) const {
  const Tensor y = ops_.empty({clip.size(0), clip.size(1), 2, clip.size(2), 2, clip.size(3)}, DType::f32);
  for (int64_t index = 0; index < clip.size(0); ++index) {
    const Tensor frame = ops_.operand(clip[index]);
    const Tensor blocks =
        ops_.convolve({&frame, 1}, doubling_filter_->packed(), {.bias = doubling_bias_->tensor(), .padding = 1});
    ops_.copy(blocks.unflatten(2, {clip.size(3), 2, 2}).permute({0, 3, 1, 4, 2}), y[index]);
  }
  return y.reshape({clip.size(0), 2 * clip.size(1), 2 * clip.size(2), clip.size(3)});
}

}  // namespace mutoscope::ltx2
