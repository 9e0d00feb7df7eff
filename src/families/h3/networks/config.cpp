#include "families/h3/networks/config.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "layers/config_reading.h"

namespace mutoscope::h3 {
namespace {

float eps_of(const Json& eps, double usual) {
  const double value = eps.number_or(usual);
  if (value <= 0 || value >= 1) eps.refuse("must lie between 0 and 1");
  return static_cast<float>(value);
}

double theta_of(const Json& theta, double usual) {
  if (theta.number_or(usual) < 1) theta.refuse("must be at least 1");
  return theta.number_or(usual);
}

LatentStatistics read_statistics(const Json& config) {
  LatentStatistics statistics{config["latent_channels"].dimension()};
  if (!config["latents_mean"] && !config["latents_std"]) return statistics;
  const auto read = [&](const Json& list) {
    if (std::cmp_not_equal(list.size(), statistics.channels)) list.refuse("must have a number for each latent channel");
    std::vector<float> values;
    for (const Json& value : list.items()) values.push_back(static_cast<float>(value.number()));
    return values;
  };
  statistics.mean = read(config["latents_mean"]);
  statistics.deviation = read(config["latents_std"]);
  if (std::ranges::min(statistics.deviation) <= 0) config["latents_std"].refuse("must be positive");
  return statistics;
}

Shape strides_of(const Json& list, Shape usual, size_t levels, int64_t product) {
  Shape strides = small_numbers(list, std::move(usual));
  if (strides.size() != levels || std::ranges::max(strides) > 2 || element_count(strides) != product)
    list.refuse(concat("must have a 1 or a 2 for each level, with a product of ", product));
  return strides;
}

}  // namespace

TransformerConfig TransformerConfig::read(const Json& config) {
  require_class(config, "MiniMaxH3Transformer3DModel");
  const Shape patch{1, kPatchSide, kPatchSide};
  if (small_numbers(config["patch_size"], patch) != patch) config["patch_size"].refuse("must be " + to_string(patch));
  const TransformerConfig result{.layers = config["num_layers"].dimension(),
                                 .refiner_layers = config["num_refiner_layers"].dimension(),
                                 .width = config["hidden_size"].dimension(),
                                 .heads = config["num_attention_heads"].dimension(),
                                 .head_dim = config["attention_head_dim"].dimension(),
                                 .hidden = config["ffn_dim"].dimension(),
                                 .video_channels = config["in_channels"].dimension(),
                                 .audio_channels = config["audio_in_channels"].dimension(),
                                 .text_width = config["text_dim"].dimension(),
                                 .time_frequencies = config["freq_dim"].dimension_or(256),
                                 .time_hidden = config["time_embed_hidden_dim"].dimension_or(5376),
                                 .time_width = config["time_embed_dim"].dimension_or(2688),
                                 .rope_frequencies = config["rope_freq_dim"].dimension_or(16),
                                 .rope_theta = theta_of(config["rope_theta"], 1e4),
                                 .eps = eps_of(config["norm_eps"], 1e-5),
                                 .qk_eps = eps_of(config["qk_norm_eps"], 1e-5),
                                 .final_eps = eps_of(config["final_norm_eps"], 1e-5)};
  if (6 * result.rope_frequencies > result.head_dim)
    config["rope_freq_dim"].refuse("must be at most a sixth of attention_head_dim");
  if (result.time_frequencies % 2 != 0) config["freq_dim"].refuse("must be even");
  return result;
}

VaeConfig VaeConfig::read(const Json& config) {
  require_class(config, "AutoencoderKLMiniMaxH3");
  require_size(config["in_channels"], 3);
  require_size(config["out_channels"], 3);
  require_size(config["clip_length"], kChunkFrames);
  require_size(config["token_drop"], kChunkLatents - kTailLatents);
  config["spatial_padding_mode"].require("reflect");
  VaeConfig result{.latents = read_statistics(config),
                   .resnets = config["layers_per_block"].dimension_or(2),
                   .groups = config["norm_num_groups"].dimension_or(32),
                   .encoder_eps = eps_of(config["norm_eps"], 1e-6),
                   .layers = config["decoder_num_layers"].dimension(),
                   .heads = config["decoder_num_attention_heads"].dimension(),
                   .head_dim = config["decoder_attention_head_dim"].dimension(),
                   .hidden_factor = config["decoder_ffn_mult"].dimension_or(4),
                   .registers = config["decoder_num_register_tokens"].dimension_or(4),
                   .rope_theta = theta_of(config["decoder_rope_theta"], 100),
                   .eps = eps_of(config["decoder_norm_eps"], 1e-5)};
  for (const Json& width : config["block_out_channels"].items()) {
    if (width.dimension() % result.groups != 0) width.refuse("must be a multiple of norm_num_groups");
    result.widths.push_back(width.dimension());
  }
  if (result.widths.empty() || result.widths.size() > 16)
    config["block_out_channels"].refuse("must have 1 to 16 levels");
  const size_t levels = result.widths.size();
  result.space_strides = strides_of(config["spatial_downsample_factors"], {2, 2, 2, 2, 1, 1}, levels, kSpaceStride);
  result.time_strides = strides_of(config["temporal_downsample_factors"], {1, 2, 2, 1, 1, 1}, levels, kTimeStride);
  if (!std::ranges::equal(result.time_strides, result.space_strides, std::less_equal()))
    config["temporal_downsample_factors"].refuse("may be 2 only where spatial_downsample_factors is");

  const double ratio = config["decoder_rope_dim_ratio"].number_or(0.75);
  const auto rotated = static_cast<int64_t>(static_cast<double>(result.head_dim) * std::clamp(ratio, 0.0, 2.0));
  if (rotated < 6 || rotated > result.head_dim || rotated % 6 != 0)
    config["decoder_rope_dim_ratio"].refuse("must leave a multiple of 6 of a head's channels to rotate");
  result.rope_frequencies = rotated / 6;
  return result;
}

AudioVaeConfig AudioVaeConfig::read(const Json& config) {
  require_class(config, "AutoencoderKLMiniMaxH3Audio");
  AudioVaeConfig result{.latents = read_statistics(config),
                        .sample_rate = config["sampling_rate"].dimension_or(32000),
                        .encoder_width = config["encoder_dim"].dimension(),
                        .encoder_strides = small_numbers(config["encoder_rates"], {2, 4, 4, 5, 5}),
                        .heads = config["num_attention_heads"].dimension_or(8),
                        .decoder = {.in = config["latent_dim"].dimension(),
                                    .width = config["decoder_dim"].dimension(),
                                    .out = 1,
                                    .factors = small_numbers(config["decoder_rates"], {5, 5, 2, 2, 2, 2, 2}),
                                    .antialias_factor = 2,
                                    .antialias_kernel = 12,
                                    .final_bias = false,
                                    .has_original_names = true}};
  BigVganConfig& decoder = result.decoder;
  for (const int64_t factor : decoder.factors) decoder.kernels.push_back(2 * factor - factor % 2);
  decoder.kernels = small_numbers(config["decoder_kernel_sizes"], decoder.kernels);
  decoder.check_upsamplers(config["decoder_kernel_sizes"]);
  decoder.resnets = {{3, {1, 3, 5}}, {7, {1, 3, 5}}, {11, {1, 3, 5}}};
  if (config["resblock_kernel_sizes"]) {
    decoder.resnets.clear();
    decoder.read_resnets(config["resblock_kernel_sizes"], config["resblock_dilation_sizes"]);
  }
  if (result.encoder_strides.size() > 8 || std::ranges::count(result.encoder_strides, 1) > 0 ||
      result.hop() != element_count(decoder.factors) || result.hop() * kAudioLatentsPerSecond != result.sample_rate) {
    config["encoder_rates"].refuse(concat("and decoder_rates must each give ", kAudioLatentsPerSecond,
                                          " latents a second, by rates of 2 or more"));
  }
  if (decoder.in % result.heads != 0) config["num_attention_heads"].refuse("must divide latent_dim");
  return result;
}

}  // namespace mutoscope::h3
