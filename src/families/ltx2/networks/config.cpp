#include "families/ltx2/networks/config.h"

#include <algorithm>

#include "core/text.h"
#include "families/ltx2/networks/diffusion_config.h"
#include "layers/config_reading.h"

namespace mutoscope::ltx2 {
namespace {

// `fallback` is diffusers' default, which is LTX-2.0's.
void require_new(const Json& flag, bool wanted, bool fallback) {
  if (flag.boolean_or(fallback) != wanted)
    flag.refuse("says that this is LTX-2.0, which is not supported. Use LTX-2.3 or LTX-2.5");
}

double read_theta(const Json& config) {
  if (config["rope_type"].string_or("interleaved") != "split")
    config["rope_type"].refuse("must be split, as in LTX-2.3");
  const double theta = config["rope_theta"].number_or(10000);
  if (theta < 1 || theta > 1e30) config["rope_theta"].refuse("must be at least 1");
  return theta;
}

Heads read_heads(const Json& config, const std::string& prefix, int64_t dim, const char* gate_key) {
  const Json size = config[prefix + "attention_head_dim"];
  if (size.dimension_or(dim) % 2 != 0) size.refuse("must be even");
  return {config[prefix + "num_attention_heads"].dimension_or(32), size.dimension_or(dim),
          config[gate_key].boolean_or(false)};
}

TransformerConfig::Stream read_stream(const Json& config, const std::string& prefix, int64_t dim) {
  const TransformerConfig::Stream stream{
      .channels = config[prefix + "in_channels"].dimension_or(128),
      .heads = read_heads(config, prefix, dim, (prefix + "gated_attn").c_str()),
      .feed_forward_bias = config[prefix + "ff_bias"].boolean_or(true),
      .seconds = static_cast<float>(config[prefix + "pos_embed_max_pos"].dimension_or(20))};
  require_new(config[prefix + "cross_attn_mod"], true, false);
  require_size(config[prefix + "out_channels"], stream.channels);
  require_size(config[prefix + "cross_attention_dim"], stream.heads.width());
  require_size(config[prefix + "patch_size"], 1);
  require_size(config[prefix + "patch_size_t"], 1);
  return stream;
}

// diffusers lets one flag stand for a whole list.
bool flag_at(const Json& flags, size_t index, bool fallback) {
  return flags.is_list() ? flags.at(index).boolean() : flags.boolean_or(fallback);
}

bool is_reflecting(const Json& padding, const char* fallback) {
  const std::string mode = padding.string_or(fallback);
  if (mode != "zeros" && mode != "reflect") padding.refuse("must be zeros or reflect");
  return mode == "reflect";
}

// The result is a VAE level's resampling factors: first in time, then in space.
std::pair<int64_t, int64_t> factors_of(const Json& kind, bool scales) {
  const std::string name = kind.string();
  if (name != "spatiotemporal" && name != "temporal" && name != "spatial") kind.refuse("is unknown");
  return {scales && name != "spatial" ? 2 : 1, scales && name != "temporal" ? 2 : 1};
}

BigVganConfig read_generator(const Json& config, const std::string& prefix) {
  const auto own = [&](const char* key) { return config[prefix + key]; };
  own("act_fn").require("snakebeta");
  own("antialias").require(true);
  if (own("final_act_fn")) own("final_act_fn").refuse("is not supported. LTX-2.3 has none");
  BigVganConfig generator{.in = own("in_channels").dimension(),
                          .width = own("hidden_channels").dimension(),
                          .out = own("out_channels").integer(1, 2),
                          .factors = small_numbers(own("upsample_factors"), {}),
                          .kernels = small_numbers(own("upsample_kernel_sizes"), {}),
                          .antialias_factor = own("antialias_ratio").integer(1, 8),
                          .antialias_kernel = own("antialias_kernel_size").integer(2, 64),
                          .final_bias = own("final_bias").boolean_or(false)};
  if (generator.antialias_kernel < 2 * generator.antialias_factor) own("antialias_kernel_size").refuse("is too short");
  generator.check_upsamplers(own("upsample_kernel_sizes"));
  generator.read_resnets(own("resnet_kernel_sizes"), own("resnet_dilations"));
  return generator;
}

}  // namespace

TransformerConfig TransformerConfig::read(const Json& config) {
  require_class(config, "LTX2VideoTransformer3DModel");
  require_new(config["use_prompt_embeddings"], false, true);
  config["activation_fn"].require("gelu-approximate");
  config["qk_norm"].require("rms_norm_across_heads");
  config["attention_bias"].require(true);
  config["attention_out_bias"].require(true);
  config["norm_elementwise_affine"].require(false);
  const auto number = [&](const char* key, int64_t fallback) {
    return static_cast<float>(config[key].dimension_or(fallback));
  };
  TransformerConfig result{.streams = {read_stream(config, "", 128), read_stream(config, "audio_", 64)},
                           .layers = config["num_layers"].dimension_or(48),
                           .eps = static_cast<float>(config["norm_eps"].number_or(1e-6)),
                           .theta = read_theta(config),
                           .strides = small_numbers(config["vae_scale_factors"], {8, 32, 32}),
                           .pixels = {number("base_height", 2048), number("base_width", 2048)},
                           .causal_offset = config["causal_offset"] ? config["causal_offset"].integer(0, 64) : 1,
                           .mel_stride = config["audio_scale_factor"].dimension_or(4),
                           .hop = config["audio_hop_length"].dimension_or(160),
                           .sample_rate = config["audio_sampling_rate"].dimension_or(16000),
                           .gate_time_scale = number("cross_attn_timestep_scale_multiplier", 1000) /
                                              number("timestep_scale_multiplier", 1000),
                           .prompt_follows_time = config["use_prompt_adaln_single"].boolean_or(true),
                           .has_keyframe_embedding = config["use_keyframes_abs_pos_embedding"].boolean_or(false)};
  if (result.strides.size() != 3 || result.strides[1] != result.strides[2]) {
    config["vae_scale_factors"].refuse("must be [frames, pixels, pixels]");
  }
  if (result.streams[kAudio].heads.width() % (2 * result.streams[kVideo].heads.count) != 0) {
    config["num_attention_heads"].refuse("must divide half of the audio's width");
  }
  return result;
}

ConnectorsConfig ConnectorsConfig::read(const Json& config) {
  require_class(config, "LTX2TextConnectors");
  require_new(config["per_modality_projections"], true, false);
  const auto read_stack = [&](const std::string& name) {
    const Stack stack{.heads = read_heads(config, name + "_connector_", 128, (name + "_gated_attn").c_str()),
                      .layers = config[name + "_connector_num_layers"].dimension_or(2),
                      .registers = config[name + "_connector_num_learnable_registers"].dimension(),
                      .feed_forward_bias = config[name + "_connector_ff_bias"].boolean_or(true)};
    require_size(config[name + "_hidden_dim"], stack.heads.width());
    return stack;
  };
  return {.text_width = config["caption_channels"].dimension_or(3840),
          .text_states = config["text_proj_in_factor"].dimension_or(49),
          .projection_bias = config["proj_bias"].boolean_or(false),
          .stacks = {read_stack("video"), read_stack("audio")},
          .longest_text = static_cast<float>(config["connector_rope_base_seq_len"].dimension_or(4096)),
          .theta = read_theta(config)};
}

// The config's lists run from the output to the latents, except upsample_type.
VaeConfig VaeConfig::read(const Json& config) {
  if (has_diffusion_decoder(config)) return DiffusionDecoderConfig::read(config).vae;
  require_class(config, "AutoencoderKLLTX2Video");
  config["timestep_conditioning"].require(false);
  require_size(config["patch_size_t"], 1);
  require_size(config["out_channels"], 3);
  VaeConfig result{.channels = config["latent_channels"].dimension_or(128),
                   .patch = config["patch_size"] ? config["patch_size"].integer(1, 8) : 4,
                   .causal = config["decoder_causal"].boolean_or(true),
                   .reflects = is_reflecting(config["decoder_spatial_padding_mode"], "reflect"),
                   .scaling = static_cast<float>(config["scaling_factor"].number_or(1))};

  const Json widths = config["decoder_block_out_channels"];
  const size_t count = widths.size();
  if (count == 0 || count > 5) widths.refuse("must have one to five levels");
  const auto resnets_at = [&](size_t index) { return config["decoder_layers_per_block"].at(index).integer(0, 64); };
  result.levels.push_back({1, 1, false, widths.at(count - 1).dimension(), resnets_at(count)});
  for (size_t i = count; i-- > 0;) {
    const auto [time_factor, space_factor] = factors_of(config["upsample_type"].at(count - 1 - i),
                                                        flag_at(config["decoder_spatio_temporal_scaling"], i, true));
    const Level level{.time_factor = time_factor,
                      .space_factor = space_factor,
                      .residual = flag_at(config["upsample_residual"], i, true),
                      .width = widths.at(i).dimension() / config["upsample_factor"].at(i).integer(1, 8),
                      .resnets = resnets_at(i)};
    const int64_t before = result.levels.back().width;
    const int64_t made = level.width * level.time_factor * level.space_factor * level.space_factor;
    if (level.width == 0 || (level.upsamples() ? level.residual && made % before != 0 : made != before)) {
      widths.refuse("does not fit upsample_factor");
    }
    result.levels.push_back(level);
  }
  return result;
}

int64_t VaeConfig::space_stride() const { return patch << std::ranges::count(levels, 2, &Level::space_factor); }
int64_t VaeConfig::time_stride() const { return int64_t{1} << std::ranges::count(levels, 2, &Level::time_factor); }

VaeEncoderConfig VaeEncoderConfig::read(const Json& config) {
  const VaeConfig decoder = VaeConfig::read(config);
  require_encoder(config);
  require_size(config["in_channels"], 3);
  config["encoder_causal"].require(true);
  VaeEncoderConfig result{.channels = decoder.channels,
                          .patch = decoder.patch,
                          .reflects = is_reflecting(config["encoder_spatial_padding_mode"], "zeros")};
  const Json widths = config["block_out_channels"];
  const size_t count = widths.size();
  if (count == 0 || count > 5) widths.refuse("must have one to five levels");
  const auto resnets_at = [&](size_t index) { return config["layers_per_block"].at(index).integer(0, 64); };
  int64_t width = result.channels;
  for (size_t i = 0; i < count; ++i) {
    const auto [time_factor, space_factor] =
        factors_of(config["downsample_type"].at(i), flag_at(config["spatio_temporal_scaling"], i, true));
    const int64_t block = result.levels.emplace_back(width, resnets_at(i), time_factor, space_factor).block_size();
    const int64_t next = widths.at(i).dimension();
    if (block == 1 ? next != width : next % block != 0 || width * block % next != 0)
      widths.refuse("does not fit downsample_type");
    width = next;
  }
  result.levels.push_back({width, resnets_at(count), 1, 1});
  if (result.space_stride() != decoder.space_stride() || result.time_stride() != decoder.time_stride())
    config["downsample_type"].refuse("does not fit upsample_type");
  return result;
}

int64_t VaeEncoderConfig::space_stride() const { return patch << std::ranges::count(levels, 2, &Level::space_factor); }
int64_t VaeEncoderConfig::time_stride() const {
  return int64_t{1} << std::ranges::count(levels, 2, &Level::time_factor);
}

AudioVaeConfig AudioVaeConfig::read(const Json& config) {
  require_class(config, "AutoencoderKLLTX2Audio");
  config["norm_type"].require("pixel");
  config["causality_axis"].require("height");
  config["mid_block_add_attention"].require(false);
  const int64_t base = config["base_channels"].dimension_or(128);
  AudioVaeConfig result{
      .channels = config["latent_channels"].dimension_or(8),
      .mel_bins = config["mel_bins"].dimension_or(64),
      .output_channels = config["output_channels"].dimension_or(2),
      .base_width = base,
      .widths = small_numbers(config["ch_mult"], {1, 2, 4}),
      .resnets_per_level = (config["num_res_blocks"] ? config["num_res_blocks"].integer(0, 64) : 2) + 1};
  if (result.widths.size() != 3) config["ch_mult"].refuse("must have three levels");
  if (result.mel_bins % kStride != 0) config["mel_bins"].refuse("must be a multiple of 4");
  for (int64_t& width : result.widths) width *= base;
  return result;
}

AudioEncoderConfig AudioEncoderConfig::read(const Json& config) {
  require_size(config["in_channels"], 2);
  require_size(config["sample_rate"], kSampleRate);
  require_size(config["mel_hop_length"], kHop);
  config["double_z"].require(true);
  return {AudioVaeConfig::read(config)};
}

VocoderConfig VocoderConfig::read(const Json& config) {
  require_class(config, "LTX2VocoderWithBWE");
  const int64_t base_rate = config["input_sampling_rate"].dimension_or(16000);
  const int64_t rate = config["output_sampling_rate"].dimension_or(48000);
  VocoderConfig result{.base = read_generator(config, ""),
                       .extension = read_generator(config, "bwe_"),
                       .window = config["filter_length"].dimension_or(512),
                       .hop = config["hop_length"].dimension_or(80),
                       .mel_bins = config["num_mel_channels"].dimension_or(64),
                       .rate_factor = rate / base_rate,
                       .sample_rate = rate};
  require_size(config["window_length"], result.window);
  require_size(config["bwe_in_channels"], result.base.out * result.mel_bins);
  require_size(config["bwe_out_channels"], result.base.out);
  if (rate % base_rate != 0 || result.rate_factor > 16)
    config["output_sampling_rate"].refuse("must be a small multiple of the input's");
  if (result.hop > result.window || element_count(result.base.factors) % result.hop != 0 ||
      element_count(result.extension.factors) != result.hop * result.rate_factor) {
    config["hop_length"].refuse("does not fit the window and the upsample factors");
  }
  return result;
}

}  // namespace mutoscope::ltx2
