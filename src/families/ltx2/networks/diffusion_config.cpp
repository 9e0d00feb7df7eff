#include "families/ltx2/networks/diffusion_config.h"

#include <algorithm>

#include "layers/config_reading.h"

namespace mutoscope::ltx2 {
namespace {

Shape three_numbers(const Json& list, const Shape& fallback) {
  Shape numbers = small_numbers(list, fallback);
  if (numbers.size() != 3) list.refuse("must have three numbers");
  return numbers;
}

// The list has an entry for each of the first four stages.
std::vector<Shape> triples_by_stage(const Json& list, std::vector<Shape> triples) {
  if (!list) return triples;
  if (list.size() != triples.size()) list.refuse("must have four entries");
  for (size_t i = 0; i < triples.size(); ++i) triples[i] = three_numbers(list.at(i), triples[i]);
  return triples;
}

std::vector<VaeConfig::Level> diffusion_stages(const Json& config, int64_t head_dim) {
  const Json widths = config["decoder_stage_channels"];
  const Json strides = config["decoder_upsample_strides"];
  const Shape depths = small_numbers(config["decoder_stage_depths"], {4, 6, 4, 2, 8});
  const Shape published_widths{2048, 1024, 512, 512, 256};
  if (depths.size() != published_widths.size()) config["decoder_stage_depths"].refuse("must have five entries");
  if (widths && widths.size() != published_widths.size()) widths.refuse("must have five entries");
  std::vector<Shape> factors = triples_by_stage(strides, {{1, 2, 2}, {2, 1, 1}, {2, 2, 2}, {2, 2, 2}});
  factors.insert(factors.begin(), Shape{1, 1, 1});

  std::vector<VaeConfig::Level> stages;
  for (size_t i = 0; i < depths.size(); ++i) {
    const int64_t width = widths ? widths.at(i).dimension() : published_widths[i];
    if (width % head_dim != 0) widths.refuse("must be multiples of decoder_head_dim");
    if (std::ranges::max(factors[i]) > 2 || factors[i][1] != factors[i][2])
      strides.refuse("must be 1 or 2, and the same for rows and columns");
    stages.push_back({factors[i][0], factors[i][1], false, width, depths[i]});
  }
  return stages;
}

}  // namespace

bool has_diffusion_decoder(const Json& config) { return config["_class_name"].string_or("") == kDiffusionDecoderClass; }

void require_encoder(const Json& config) {
  if (has_diffusion_decoder(config) && !config["block_out_channels"]) {
    config.refuse(
        "describes a diffusion decoder with no encoder, which this job needs. Give --vae the single file that has "
        "both, or put the model's vae folder beside the decoder's");
  }
}

DiffusionDecoderConfig DiffusionDecoderConfig::read(const Json& config) {
  require_class(config, kDiffusionDecoderClass);
  require_size(config["out_channels"], 3);
  require_size(config["decoder_num_inference_steps"], 1);
  config["decoder_model_output_type"].require("x0");
  const int64_t head_dim = config["decoder_head_dim"].dimension_or(64);
  if (head_dim % 8 != 0) config["decoder_head_dim"].refuse("must be a multiple of 8");

  DiffusionDecoderConfig result{};
  result.vae.channels = config["latent_channels"].dimension_or(128);
  result.vae.patch = config["patch_size"] ? config["patch_size"].integer(1, 8) : 4;
  result.vae.levels = diffusion_stages(config, head_dim);
  result.vae.scaling = static_cast<float>(config["scaling_factor"].number_or(1));
  result.head_dim = head_dim;
  result.time_width = config["decoder_t_emb_dim"].dimension_or(384);
  result.timestep = static_cast<float>(config["decoder_timestep_scale_multiplier"].number_or(1000));
  result.kernels = triples_by_stage(config["decoder_stage_kernels"], {{3, 7, 7}, {3, 7, 7}, {3, 5, 5}, {3, 5, 5}});
  result.kernels.push_back(three_numbers(config["decoder_stage5_kernel"], {11, 11, 11}));
  // The noise is drawn in runs of 16 pixels.
  if (result.vae.space_stride() % 16 != 0)
    config["patch_size"].refuse("and the strides must make a latent a multiple of 16 pixels wide");
  return result;
}

Shape DiffusionDecoderConfig::padded(Shape latents) const {
  Shape strides{1, 1, 1};
  for (size_t stage = 0; stage < kStages; ++stage) {
    for (size_t axis = 0; axis < 3; ++axis) {
      strides[axis] *= axis == 0 ? vae.levels[stage].time_factor : vae.levels[stage].space_factor;
      latents[axis] = std::max(latents[axis], ceil_div(kernels[stage][axis], strides[axis]));
    }
  }
  return latents;
}

// The last latent frame is repeated, so that the first four stages don't meet the clip's end among the real frames.
Shape DiffusionDecoderConfig::grid_of(size_t stage, const Shape& latents) const {
  Shape grid = padded(latents);
  const int64_t real_frames = (grid[0] - 1) * vae.time_stride() + 1;
  grid[0] += kernels[0][0] / 2 * 2;
  for (size_t i = 0; i <= stage; ++i) {
    const VaeConfig::Level& level = vae.levels[i];
    grid = {(grid[0] - 1) * level.time_factor + 1, grid[1] * level.space_factor, grid[2] * level.space_factor};
  }
  if (stage + 1 == kStages) grid[0] = std::min(grid[0], std::max(real_frames, kernels[stage][0]));
  return grid;
}

}  // namespace mutoscope::ltx2
