#include "families/h3/networks/vae.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "families/h3/networks/tiles.h"
#include "layers/attention.h"

namespace mutoscope::h3 {
namespace {

constexpr int64_t kPatchValues = 3 * kTimeStride * kSpaceStride * kSpaceStride;

// Only a file that is stored as integers runs in 8 bits, since its maker has accepted that.
bool holds_integers(const Checkpoint& checkpoint) {
  return std::ranges::any_of(checkpoint.tensors, [](const auto& entry) { return entry.second.holds_integers(); });
}

}  // namespace

VaeDecoder::Block::Block(const VaeConfig& config, const Scope& scope)
    : attention_norm(LearnedNorm::rms(scope / "norm1", config.width(), config.eps)),
      attention(scope / "attn", {config.width(), config.heads, config.head_dim, config.eps, false}, {}),
      attention_scale(&(scope / "scale1").plain({config.width()}, {1, config.width()})),
      feed_forward_norm(LearnedNorm::rms(scope / "norm2", config.width(), config.eps)),
      feed_forward(scope, config.width(), config.hidden_factor * config.width(), {}),
      feed_forward_scale(&(scope / "scale2").plain({config.width()}, {1, config.width()})) {}

VaeDecoder::VaeDecoder(const VaeConfig& config, WeightSet& weights) : VaeDecoder(config, Scope(weights)) {
  weights.refuse_unclaimed([](std::string_view name) {
    return name.starts_with("encoder.") || name.starts_with("quant_conv.") || name == "decoder.mask_token" ||
           LatentScale::is_statistic(name);
  });
}

VaeDecoder::VaeDecoder(const VaeConfig& config, const Scope& root)
    : config_(config),
      ops_(root.ops()),
      scale_(config.latents, root.weights()),
      post_quant_(root / "post_quant_conv", config.latents.channels, config.latents.channels,
                  {.keep_f32 = true, .kernel = {1, 1, 1}}),
      in_(root / "decoder.proj_in", config.latents.channels, config.width(), {.keep_f32 = true}),
      registers_(&(root / "decoder.register_tokens")
                      .plain({1, config.registers, config.width()}, {config.registers, config.width()})),
      blocks_(root.weights(), config.layers,
              [&](int64_t i) { return Block(config, root / "decoder.transformer_blocks" / i); },
              {.sensitive = !holds_integers(root.weights().checkpoint())}),
      out_norm_(LearnedNorm::layer(root / "decoder.norm_out", config.width(), config.eps)),
      out_(root / "decoder.proj_out", config.width(), kPatchValues) {}

// The tiles run as a batch, so that a block which streams is loaded once for them all.
std::vector<Tensor> VaeDecoder::decode_row(const Tensor& latents) const {
  const std::vector<Span> columns = tiles_along(latents.size(2));
  const int64_t batch = std::ssize(columns);
  const Shape grid{latents.size(0), latents.size(1), columns[0].count};
  const int64_t patches = element_count(grid);
  // The registers and one token of zeros follow each tile's patches.
  const int64_t tokens = patches + config_.registers + 1;
  const Tensor tiles = ops_.empty({batch, tokens, config_.width()}, DType::f32);
  for (int64_t i = 0; i < batch; ++i) {
    const Tensor own =
        ops_.upload(latents.slice(2, columns[i].start, columns[i].stop())).reshape({patches, latents.size(3)});
    in_.write_to(tiles[i].slice(0, 0, patches), post_quant_(own));
    ops_.copy(registers_->tensor(), tiles[i].slice(0, patches, tokens - 1));
    ops_.clear(tiles[i][tokens - 1]);
  }

  const Tensor x = tiles.flatten(0);
  const Tensor rope = rope_of(grid, tokens);
  const std::array all{Segment{0, x.size(0), 0}};
  blocks_.for_each([&](const Block& block, int64_t) {
    const Tensor qkv = block.attention.project(block.attention_norm(x), rope, batch);
    // Each tile's result replaces its queries.
    for (int64_t i = 0; i < batch; ++i)
      ops_.copy(ops_.attention(qkv[0][i], qkv[1][i], qkv[2][i], {attention_scale(config_.head_dim)}), qkv[0][i]);
    block.attention.add_to(x, qkv[0].flatten(0), {block.attention_scale->tensor(), all});
    block.feed_forward.add_to(x, block.feed_forward_norm(x), {block.feed_forward_scale->tensor(), all});
  });

  std::vector<Tensor> clips(batch);
  for (int64_t i = 0; i < batch; ++i)
    clips[i] = pixels_of(out_(out_norm_(tiles[i].slice(0, 0, patches)), {}, DType::f32), grid);
  return clips;
}

// Each axis runs from -1 to 1 across the tile, and the tokens after the patches lie at its centre.
Tensor VaeDecoder::rope_of(const Shape& grid, int64_t tokens) const {
  const int64_t count = config_.rope_frequencies;
  return ops_.table({1, tokens, 1, 3 * count, 2}, [&](std::span<float> table) {
    auto next = table.begin();
    for (int64_t token = 0; token < tokens; ++token) {
      const std::array place{token / (grid[1] * grid[2]), token / grid[2] % grid[1], token % grid[2]};
      for (int64_t pair = 0; pair < 3 * count; ++pair) {
        const int64_t axis = pair / count;
        const double position =
            place[0] < grid[0] ? static_cast<double>(2 * place[axis] + 1) / static_cast<double>(grid[axis]) - 1 : 0;
        const double frequency =
            std::pow(config_.rope_theta, static_cast<double>(-(pair % count)) / static_cast<double>(count));
        *next++ = static_cast<float>(std::cos(2 * std::numbers::pi * position * frequency));
        *next++ = static_cast<float>(std::sin(2 * std::numbers::pi * position * frequency));
      }
    }
  });
}

// A patch's values are ordered colour, frame, row, column. Only the last frame of a chunk's first patches is kept.
Tensor VaeDecoder::pixels_of(const Tensor& patches, const Shape& grid) const {
  const auto by_colour = [&](float (*value)(size_t colour)) {
    return ops_.table({kPatchValues}, [value](std::span<float> values) {
      for (size_t i = 0; i < values.size(); ++i) values[i] = value(3 * i / values.size());
    });
  };
  ops_.multiply(patches, by_colour([](size_t colour) { return 2 * kPixelDeviation[colour]; }), patches);
  ops_.add(patches, by_colour([](size_t colour) { return 2 * kPixelMean[colour] - 1; }), patches);

  const Tensor clip =
      ops_.empty({kChunkFrames + kTailFrames, grid[1], kSpaceStride, grid[2], kSpaceStride, 3}, DType::f32);
  for (int64_t latent = 0, frame = 0; latent < grid[0]; ++latent) {
    const Tensor own = patches.unflatten(0, grid)[latent].unflatten(2, {3, kTimeStride, kSpaceStride, kSpaceStride});
    for (int64_t time = latent % kChunkLatents == 0 ? kTimeStride - 1 : 0; time < kTimeStride; ++time)
      ops_.copy(own.select(3, time).permute({0, 3, 1, 4, 2}), clip[frame++]);
  }
  return ops_.download(clip.reshape({clip.size(0), grid[1] * kSpaceStride, grid[2] * kSpaceStride, 3}));
}

}  // namespace mutoscope::h3
