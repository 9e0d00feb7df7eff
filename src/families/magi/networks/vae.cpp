#include "families/magi/networks/vae.h"

#include <algorithm>

#include "layers/attention.h"

namespace mutoscope::magi {
namespace {

constexpr float kEps = 1e-5F;

// `x` is interpolated linearly along one axis, between the centres of the cells.
Tensor resized(Ops& ops, const Tensor& x, int axis, int64_t size) {
  const int64_t old_size = x.size(axis);
  if (old_size == size) return x;
  Shape shape = x.shape();
  shape[axis] = size;
  Tensor y = ops.empty(shape, DType::f32);
  for (int64_t i = 0; i < size; ++i) {
    const double place =
        std::max((static_cast<double>(i) + 0.5) * static_cast<double>(old_size) / static_cast<double>(size) - 0.5, 0.0);
    const auto below = static_cast<int64_t>(place);
    const auto share = static_cast<float>(place - static_cast<double>(below));
    const auto part = [&](int64_t index, float weight) {
      return ops.multiply(x.select(axis, std::min(index, old_size - 1)), ops.constant({x.size(-1)}, weight));
    };
    ops.add(part(below, 1 - share), part(below + 1, share), y.select(axis, i));
  }
  return y;
}

}  // namespace

Vit::Block::Block(const VaeConfig& config, const Scope& scope)
    : qkv(scope / "attn.qkv", config.width, 3 * config.width, {.bias = config.qkv_bias}),
      out(scope / "attn.proj", config.width, config.width),
      before_feed_forward(LearnedNorm::layer(scope / "norm2", config.width, kEps)),
      feed_forward{Linear(scope / "mlp.fc1", config.width, config.hidden), Activation::gelu_erf,
                   Linear(scope / "mlp.fc2", config.hidden, config.width)} {
  if (!config.norm_in_attention) before_attention = LearnedNorm::layer(scope / "norm1", config.width, kEps);
}

Vit::Vit(const VaeConfig& config, const Scope& scope)
    : config_(config),
      ops_(scope.ops()),
      class_token_(&(scope / "cls_token").plain({1, 1, config.width}, {config.width})),
      positions_(&(scope / "pos_embed")
                      .plain({1, 1 + element_count(config.grid), config.width},
                             {1 + element_count(config.grid), config.width})),
      blocks_(scope.weights(), config.layers, [&](int64_t i) { return Block(config, scope / "blocks" / i); },
              {.sensitive = true}),
      norm_(LearnedNorm::layer(scope / "norm", config.width, kEps)) {}

Tensor Vit::operator()(const Tensor& tokens, const Shape& grid) const {
  const int64_t dim = config_.width / config_.heads;
  const Tensor x = ops_.empty({1 + tokens.size(0), config_.width}, DType::f32);
  const Tensor rest = x.slice(0, 1, x.size(0));
  ops_.add(class_token_->tensor(), positions_->tensor()[0], x[0]);
  ops_.add(tokens, positions_of(grid), rest);
  blocks_.for_each([&](const Block& block, int64_t) {
    Tensor qkv =
        block.qkv(block.before_attention ? (*block.before_attention)(x) : x).unflatten(1, {3, config_.heads, dim});
    if (config_.norm_in_attention) qkv = ops_.normalize(qkv, {Norm::Kind::deviation, kEps}, qkv.dtype());
    block.out.add_to(
        x, join_heads(ops_.attention(qkv.select(1, 0), qkv.select(1, 1), qkv.select(1, 2), {attention_scale(dim)})));
    block.feed_forward.add_to(x, block.before_feed_forward(x), {});
  });
  return ops_.normalize(rest, norm_.norm(), DType::f32);
}

Tensor Vit::positions_of(const Shape& grid) const {
  const Tensor& all = positions_->tensor();
  Tensor table = all.slice(0, 1, all.size(0)).unflatten(0, config_.grid);
  for (int axis = 0; axis < 3; ++axis) table = resized(ops_, table, axis, grid[axis]);
  return table.reshape({element_count(grid), config_.width});
}

VaeEncoder::VaeEncoder(const VaeConfig& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      patch_embedding_(Scope(weights) / "encoder.patch_embed.proj", 3, config.width,
                       {.keep_f32 = true, .kernel = config.patch}),
      vit_(config, Scope(weights) / "encoder"),
      last_(Scope(weights) / "encoder.last_layer", config.width, (config.has_variance ? 2 : 1) * config.channels,
            {.keep_f32 = true}) {
  weights.refuse_unclaimed([](std::string_view name) { return name.starts_with("decoder."); });
}

Tensor VaeEncoder::operator()(const Tensor& pixels) const {
  const Shape& patch = config_.patch;
  const Shape grid{std::max<int64_t>(pixels.size(0) / patch[0], 1), pixels.size(1) / patch[1],
                   pixels.size(2) / patch[2]};
  const Tensor frames = pixels.size(0) < patch[0] ? pixels[0].broadcast({patch[0], pixels.size(1), pixels.size(2), 3})
                                                  : pixels.slice(0, 0, grid[0] * patch[0]);
  const Tensor patches = ops_.empty({grid[0], grid[1], grid[2], 3, patch[0], patch[1], patch[2]}, DType::f32);
  for (int64_t frame = 0; frame < frames.size(0); ++frame) {
    const Tensor cut = ops_.upload(frames[frame]).reshape({grid[1], patch[1], grid[2], patch[2], 3});
    ops_.copy(cut.permute({0, 2, 4, 1, 3}), patches[frame / patch[0]].select(3, frame % patch[0]));
  }
  const Tensor tokens = patch_embedding_(patches.reshape({element_count(grid), 3 * element_count(patch)}));
  return ops_.download(last_(vit_(tokens, grid)).slice(1, 0, config_.channels)).unflatten(0, grid);
}

VaeDecoder::VaeDecoder(const VaeConfig& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      first_(Scope(weights) / "decoder.proj_in", config.channels, config.width, {.keep_f32 = true}),
      vit_(config, Scope(weights) / "decoder"),
      filter_(&(Scope(weights) / "decoder.last_layer.weight")
                   .filter({3, config.pixel_channels, 3, 3, 3}, {3, config.pixel_channels, 3, 3, 3}, DType::f32)),
      bias_(&(Scope(weights) / "decoder.last_layer.bias").plain({3})) {
  if (config.final_projection) {
    const int64_t features = config.pixel_channels * element_count(config.patch);
    projection_.emplace(Scope(weights) / "decoder.final_proj", config.width, features);
    projection_norm_ = LearnedNorm::layer(Scope(weights) / "decoder.final_norm", features, kEps);
  }
  weights.refuse_unclaimed([](std::string_view name) { return name.starts_with("encoder."); });
}

Tensor VaeDecoder::operator()(const Tensor& latents) const {
  const Shape grid(latents.shape().begin(), latents.shape().end() - 1);
  const Shape& patch = config_.patch;
  Tensor x = vit_(first_(ops_.upload(latents).reshape({element_count(grid), config_.channels})), grid);
  if (projection_) x = ops_.normalize((*projection_)(x, {}, DType::f32), projection_norm_->norm(), DType::f32);

  const Tensor cut = x.reshape({grid[0], grid[1], grid[2], patch[0], patch[1], patch[2] * config_.pixel_channels});
  const Shape size{grid[1] * patch[1], grid[2] * patch[2], config_.pixel_channels};
  // The convolution is centred in time, with zeros at both ends.
  std::vector<Tensor> frames(grid[0] * patch[0] + 1, ops_.constant(size, 0));
  for (int64_t i = 0; i + 1 < std::ssize(frames); ++i) {
    frames[i] =
        ops_.contiguous(cut[i / patch[0]].select(2, i % patch[0]).permute({0, 2, 1, 3}), DType::f32).reshape(size);
  }
  const int64_t count = grid[0] == 1 ? 1 : grid[0] * patch[0];
  const Tensor pixels = ops_.empty({count, size[0], size[1], 3}, DType::f32);
  for (int64_t i = 0; i < count; ++i) {
    const std::span<const Tensor> seen(frames.begin() + std::max<int64_t>(i - 1, 0), frames.begin() + i + 2);
    ops_.copy(ops_.convolve(seen, filter_->packed(), {.bias = bias_->tensor(), .padding = 1}), pixels[i]);
  }
  return ops_.download(pixels);
}

}  // namespace mutoscope::magi
