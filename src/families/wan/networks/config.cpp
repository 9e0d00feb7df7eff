#include "families/wan/networks/config.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <ranges>

#include "core/text.h"
#include "layers/config_reading.h"

namespace mutoscope::wan {
namespace {

std::vector<float> per_channel(const Json& list, int64_t channels) {
  if (std::cmp_not_equal(list.size(), channels))
    list.refuse(concat("must have a number for each of ", channels, " channels"));
  std::vector<float> values;
  for (const Json& item : list.items()) values.push_back(static_cast<float>(item.number()));
  return values;
}

std::vector<int64_t> vace_layers_in(const Json& list, int64_t layers) {
  std::vector<int64_t> indices{0, 5, 10, 15, 20, 25, 30, 35};
  if (list) {
    indices.clear();
    for (const Json& item : list.items()) indices.push_back(item.integer(0, INT32_MAX));
  }
  const bool rises = std::ranges::adjacent_find(indices, std::greater_equal()) == indices.end();
  if (indices.empty() || indices[0] != 0 || !rises || indices.back() >= layers)
    list.refuse(concat("must start at 0, rise, and stay below the ", layers, " of num_layers"));
  return indices;
}

}  // namespace

TransformerConfig TransformerConfig::read(const Json& config) {
  const bool is_vace = config["_class_name"] && config["_class_name"].string() == "WanVACETransformer3DModel";
  if (!is_vace) require_class(config, "WanTransformer3DModel");
  const int64_t input_channels = config["in_channels"].dimension_or(16);
  TransformerConfig result{.patch = small_numbers(config["patch_size"], {1, 2, 2}),
                           .channels = config["out_channels"].dimension_or(input_channels),
                           .input_channels = input_channels,
                           .heads = config["num_attention_heads"].dimension_or(40),
                           .head_dim = config["attention_head_dim"].dimension_or(128),
                           .hidden = config["ffn_dim"].dimension_or(13824),
                           .layers = config["num_layers"].dimension_or(40),
                           .text_width = config["text_dim"].dimension_or(4096),
                           .text_length = config["text_len"].dimension_or(512),
                           .time_frequencies = config["freq_dim"].dimension_or(256),
                           .most_positions = std::min<int64_t>(config["rope_max_seq_len"].dimension_or(1024), 4096),
                           .eps = static_cast<float>(config["eps"].number_or(1e-6)),
                           .cross_attention_norm = config["cross_attn_norm"].boolean_or(true),
                           .image_width = config["image_dim"].dimension_or(0),
                           .image_positions = config["pos_embed_seq_len"].dimension_or(0)};
  if (is_vace) {
    result.vace_layers = vace_layers_in(config["vace_layers"], result.layers);
    result.control_channels = config["vace_in_channels"].dimension_or(96);
    if (input_channels != result.channels)
      config["in_channels"].refuse(concat("must be ", result.channels, ", since VACE builds on a text-to-video model"));
  }
  const bool takes_images = input_channels == 2 * result.channels + kMaskChannels;
  if (!takes_images && (input_channels != result.channels || result.image_width > 0)) {
    config["in_channels"].refuse(concat("is ", input_channels, ", but text-to-video has ", result.channels,
                                        " and no image_dim, and image-to-video has ",
                                        2 * result.channels + kMaskChannels, ". Use a T2V, I2V, FLF2V or TI2V model"));
  }
  if (config["added_kv_proj_dim"].dimension_or(0) != (result.image_width > 0 ? result.width() : 0))
    config["added_kv_proj_dim"].refuse(concat("must be ", result.width(), " if there is an image_dim, and else null"));
  if (result.image_positions > 0 && result.image_width == 0) config["pos_embed_seq_len"].refuse("needs an image_dim");
  if (result.patch.size() != 3 || result.patch[0] != 1) config["patch_size"].refuse("must be [1, rows, columns]");
  if (result.head_dim % 2 != 0) config["attention_head_dim"].refuse("must be even");
  if (result.time_frequencies % 2 != 0) config["freq_dim"].refuse("must be even");
  return result;
}

VaeConfig VaeConfig::read(const Json& config) {
  require_class(config, "AutoencoderKLWan");
  const int64_t channels = config["z_dim"].dimension_or(16);
  VaeConfig result{.channels = channels,
                   .resnets_per_level = (config["num_res_blocks"] ? config["num_res_blocks"].integer(0, 64) : 2) + 1,
                   .residual = config["is_residual"].boolean_or(false),
                   .patch = config["patch_size"] ? config["patch_size"].integer(1, 8) : 1,
                   .mean = per_channel(config["latents_mean"], channels),
                   .deviation = per_channel(config["latents_std"], channels)};

  const Shape multipliers = small_numbers(config["dim_mult"], {1, 2, 4, 4});
  if (multipliers.empty() || multipliers.size() > 6) config["dim_mult"].refuse("must have one to six levels");
  const int64_t base = config["decoder_base_dim"].dimension_or(config["base_dim"].dimension_or(96));
  result.widths.push_back(base * multipliers.back());
  for (const int64_t multiplier : std::views::reverse(multipliers)) result.widths.push_back(base * multiplier);

  const Json halves_time = config["temperal_downsample"];  // The misspelling is diffusers' own.
  result.doubles_time = halves_time ? std::vector<bool>() : std::vector{true, true, false};
  for (size_t i = halves_time ? halves_time.size() : 0; i-- > 0;)
    result.doubles_time.push_back(halves_time.at(i).boolean());
  if (result.doubles_time.size() + 1 != multipliers.size()) halves_time.refuse("must be one shorter than dim_mult");

  const int64_t outputs = config["out_channels"].dimension_or(3);
  if (result.patch == 1) result.upscale = std::llround(std::sqrt(static_cast<double>(outputs) / 3));
  const int64_t side = result.patch * result.upscale;
  if (outputs != 3 * side * side) config["out_channels"].refuse("must be 3 for each pixel of a patch");
  for (size_t level = 0; result.residual && level < result.doubles_time.size(); ++level) {
    if (result.widths[level + 1] * (result.doubles_time[level] ? 8 : 4) % result.widths[level] != 0) {
      config["dim_mult"].refuse("narrows too fast for the shortcuts of is_residual");
    }
  }
  return result;
}

int64_t VaeConfig::time_stride() const { return int64_t{1} << std::ranges::count(doubles_time, true); }

VaeEncoderConfig VaeEncoderConfig::read(const Json& config) {
  const VaeConfig vae = VaeConfig::read(config);
  const int64_t base = config["base_dim"].dimension_or(96);
  VaeEncoderConfig result{.vae = vae,
                          .widths = {base},
                          .halves_time = {vae.doubles_time.rbegin(), vae.doubles_time.rend()},
                          .resnets_per_level = config["num_res_blocks"] ? config["num_res_blocks"].integer(1, 64) : 2};
  for (const int64_t multiplier : small_numbers(config["dim_mult"], {1, 2, 4, 4}))
    result.widths.push_back(base * multiplier);
  for (size_t level = 0; vae.residual && level + 1 < result.widths.size(); ++level) {
    int64_t block = 1;  // `block` counts the input pixels behind one output pixel.
    if (level < result.halves_time.size()) block = result.halves_time[level] ? 8 : 4;
    if (result.widths[level] * block % result.widths[level + 1] != 0)
      config["dim_mult"].refuse("widens too fast for the shortcuts of is_residual");
  }
  return result;
}

}  // namespace mutoscope::wan
