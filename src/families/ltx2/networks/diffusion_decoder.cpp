#include "families/ltx2/networks/diffusion_decoder.h"

#include <algorithm>
#include <ranges>

#include "families/ltx2/networks/pixel_noise.h"
#include "layers/pixels.h"
#include "layers/timestep.h"

namespace mutoscope::ltx2 {
namespace {

constexpr size_t kDenoisingStage = DiffusionDecoderConfig::kStages - 1;
constexpr int64_t kModulationRows = 7;
constexpr int64_t kSinusoidWidth = 256;

Tile all_of_grid(const Shape& grid) { return {{{0, grid[1]}, {0, grid[2]}}}; }
Tile keys_tile(const Neighbourhoods& axes) { return {axes[1].keys(), axes[2].keys()}; }

// The result covers `tile` on a grid that is coarser by `factor`.
Tile coarser_tile(Tile tile, int64_t factor) {
  for (Span& span : tile) span = {span.start / factor, ceil_div(span.stop(), factor) - span.start / factor};
  return tile;
}

// The result applies `layer` to each token of a contiguous frame [rows, columns, channels], and is f32.
Tensor on_each_token(const Linear& layer, const Tensor& frame) {
  return layer(frame.flatten(0), {}, DType::f32).unflatten(0, {frame.size(0), frame.size(1)});
}

}  // namespace

DiffusionDecoder::DiffusionDecoder(const Config& config, WeightSet& weights)
    : config_(config),
      ops_(weights.ops()),
      scale_(weights, config.vae.channels, config.vae.scaling),
      latents_in_(Scope(weights) / "decoder.conv_in", config.vae.channels, config.vae.levels[0].width,
                  {.keep_f32 = true}),
      time_embedder_(embedder(Scope(weights) / "decoder.t_embedder.timestep_embedder", kSinusoidWidth,
                              config.time_width, Activation::silu, {.keep_f32 = true})),
      modulation_(Scope(weights) / "decoder.shared_adaln.proj", config.time_width,
                  kModulationRows * config.vae.levels.back().width, {.keep_f32 = true}),
      noise_in_(Scope(weights) / "decoder.conv_in_x_t", 3 * config.vae.patch * config.vae.patch,
                config.vae.levels.back().width, {.keep_f32 = true}),
      norm_out_(LearnedNorm::rms(Scope(weights) / "decoder.norm_out", config.vae.levels.back().width, 1e-6F)),
      pixels_out_(Scope(weights) / "decoder.conv_out", config.vae.levels.back().width,
                  3 * config.vae.patch * config.vae.patch, {.keep_f32 = true}) {
  const Scope decoder = Scope(weights) / "decoder";
  for (const VaeConfig::Level& level : config.vae.levels) {
    const int64_t index = std::ssize(stages_);
    const bool denoises = stages_.size() == kDenoisingStage;
    Stage& stage = stages_.emplace_back();
    if (index > 0) {
      stage.upsampler = Linear(decoder / "upsamples" / (index - 1) / "proj", config.vae.levels[index - 1].width,
                               level.width * level.time_factor * level.space_factor * level.space_factor);
    }
    for (int64_t i = 0; i < level.resnets; ++i) {
      const Scope block = (denoises ? decoder / "diff_blocks" : decoder / "det_stages" / index) / i;
      stage.blocks.emplace_back(block, level.width, config.head_dim);
      if (!denoises) continue;
      conditioning_.push_back({Linear(block / "context_proj", level.width, level.width),
                               &(block / "scale_shift_table").plain({kModulationRows, level.width})});
    }
  }
  // Upstream's own decoder reads neither `type_emb` nor the coarse head, which its files may hold.
  weights.refuse_unclaimed([](std::string_view name) {
    return name.starts_with("encoder.") || name == "decoder.type_emb" || name.starts_with("decoder.coarse_");
  });
}

Frames DiffusionDecoder::features(Frames latents, const Shape& clip) const {
  Frames x = each_frame(padded(std::move(latents), clip),
                        [this](const Tensor& frame) { return on_each_token(latents_in_, frame); });
  for (size_t stage = 0; stage <= kLastWholeStage; ++stage) {
    const Tile all = all_of_grid(config_.grid_of(stage, clip));
    if (stage > 0) x = upsample(stage, std::move(x), all_of_grid(config_.grid_of(stage - 1, clip)), all, DType::f32);
    x = through_blocks(stage, std::move(x), pass_for(stage, clip, all));
  }
  return x;
}

Frames DiffusionDecoder::pixels(Frames features, const Shape& clip, const Tile& tile) const {
  constexpr size_t kContextStage = kDenoisingStage - 1;
  static_assert(kContextStage == kLastWholeStage + 1);
  const int64_t patch = config_.vae.patch;
  const int64_t patches_per_latent = config_.vae.space_stride() / patch;
  Tile wanted;
  for (const size_t axis : {0, 1}) {
    const int64_t padding = (config_.padded(clip)[axis + 1] - clip[axis + 1]) / 2;
    wanted[axis] = {(padding + tile[axis].start) * patches_per_latent, tile[axis].count * patches_per_latent};
  }
  const Pass denoising = pass_for(kDenoisingStage, clip, wanted);
  const Tile fine = keys_tile(denoising.front());
  const Tile coarse = coarser_tile(fine, config_.vae.levels[kDenoisingStage].space_factor);
  const Pass enlarging = pass_for(kContextStage, clip, coarse);

  Frames context = upsample(kContextStage, std::move(features), all_of_grid(config_.grid_of(kLastWholeStage, clip)),
                            keys_tile(enlarging.front()), DType::f32);
  context = through_blocks(kContextStage, std::move(context), enlarging);
  context = upsample(kDenoisingStage, std::move(context), coarse, fine, ops_.type());
  Frames noise = patches_of_noise(ops_, config_.grid_of(kDenoisingStage, clip), patch, fine);
  // The frames that pad a short clip are left out.
  return [this, patch, x = denoise(std::move(noise), std::move(context), denoising),
          left = (clip[0] - 1) * config_.vae.time_stride() + 1]() mutable -> Tensor {
    if (left == 0) return {};
    --left;
    const Tensor normalized = ops_.normalize(x(), norm_out_.norm(), DType::f32);
    return pixels_of_patches(ops_, on_each_token(pixels_out_, normalized), patch);
  };
}

// The last block computes what is wanted, and each earlier block computes the keys of the next.
DiffusionDecoder::Pass DiffusionDecoder::pass_for(size_t stage, const Shape& clip, Tile wanted) const {
  const Shape grid = config_.grid_of(stage, clip);
  const Shape& kernel = config_.kernels[stage];
  Pass pass(stages_[stage].blocks.size());
  for (Neighbourhoods& axes : std::views::reverse(pass)) {
    axes = {{{grid[0], kernel[0], {0, grid[0]}}, {grid[1], kernel[1], wanted[0]}, {grid[2], kernel[2], wanted[1]}}};
    wanted = keys_tile(axes);
  }
  return pass;
}

// The padding repeats the last frame, and the rows and columns at the borders. The result is on the device.
Frames DiffusionDecoder::padded(Frames latents, const Shape& clip) const {
  return [this, latents = std::move(latents), clip, grid = config_.grid_of(0, clip), latest = Tensor()]() mutable {
    if (Tensor frame = latents()) latest = std::move(frame);
    const auto nearest = [&](size_t axis, int64_t position) {
      return std::clamp<int64_t>(position - (grid[axis] - clip[axis]) / 2, 0, clip[axis] - 1);
    };
    return ops_.table({grid[1], grid[2], config_.vae.channels}, [&](std::span<float> values) {
      auto place = values.begin();
      for (int64_t row = 0; row < grid[1]; ++row) {
        for (int64_t column = 0; column < grid[2]; ++column)
          place = std::ranges::copy(latest[nearest(1, row)][nearest(2, column)].floats(), place).out;
      }
    });
  };
}

Frames DiffusionDecoder::through_blocks(size_t stage, Frames x, const Pass& pass) const {
  for (int64_t i = 0; i < std::ssize(pass); ++i) x = stages_[stage].blocks[i](std::move(x), pass[i], i);
  return x;
}

// `x` gives the tokens `held` of the stage before, and the result gives the tokens `wanted` of this one. The
// projection's channels are (channel, frame, row, column) of a block. The clip's first frame is not doubled.
Frames DiffusionDecoder::upsample(size_t stage, Frames x, const Tile& held, const Tile& wanted, DType dtype) const {
  const VaeConfig::Level& level = config_.vae.levels[stage];
  const int64_t side = level.space_factor;
  const Region coarse{held, coarser_tile(wanted, side)};
  const Region fine{coarse.enlarged(side).wanted, wanted};
  return [=, this, x = std::move(x), blocks = Tensor(), next = level.time_factor - 1]() mutable {
    if (!blocks) blocks = on_each_token(*stages_[stage].upsampler, ops_.operand(Region(coarse).crop(x(), 0)));
    const Tensor own = blocks.unflatten(2, {level.width, level.time_factor, side, side}).select(3, next);
    next = (next + 1) % level.time_factor;
    if (next == 0) blocks = {};
    const Tensor frame = ops_.contiguous(own.permute({0, 3, 1, 4, 2}), dtype)
                             .reshape({own.size(0) * side, own.size(1) * side, level.width});
    const Tensor cropped = Region(fine).crop(frame, 0);
    return cropped.is_contiguous() ? cropped : ops_.contiguous(cropped, dtype);
  };
}

Frames DiffusionDecoder::denoise(Frames noise, Frames context, const Pass& pass) const {
  const Tensor time = time_embedder_(sinusoid(ops_, config_.timestep, kSinusoidWidth));
  const Tensor shared =
      modulation_(ops_.activate(time, Activation::silu)).reshape({kModulationRows, config_.vae.levels.back().width});
  Frames x = each_frame(std::move(noise), [this](const Tensor& patches) { return on_each_token(noise_in_, patches); });
  for (int64_t i = 0; i < std::ssize(pass); ++i) {
    // Each block adds the context, and later blocks come to a frame later.
    Frames own = std::exchange(context, {});
    if (i + 1 < std::ssize(pass)) std::tie(own, context) = fork(std::exchange(own, {}));
    const Region region{keys_tile(pass.front()), keys_tile(pass[i])};
    x = each_frame(std::move(x), [this, i, region, own = std::move(own)](const Tensor& frame) {
      conditioning_[i].context.add_to(frame.flatten(0), ops_.operand(Region(region).crop(own(), 0)).flatten(0));
      return frame;
    });
    x = stages_[kDenoisingStage].blocks[i](std::move(x), pass[i], i,
                                           ops_.add(shared, conditioning_[i].modulation->tensor()));
  }
  return x;
}

}  // namespace mutoscope::ltx2
