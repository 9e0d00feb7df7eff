// This file defines the formats of LTX-2.3's and LTX-2.5's networks, except Gemma.

#include <algorithm>
#include <cmath>

#include "adapters/names.h"
#include "core/text.h"
#include "families/ltx2/formats.h"
#include "families/ltx2/tensor_names.h"
#include "families/ltx2/versions.h"
#include "model_files/network_format.h"
#include "mutoscope/error.h"

namespace mutoscope::ltx2 {
namespace {

using namespace parts;

constexpr const char* kTransformerClass = "LTX2VideoTransformer3DModel";
constexpr const char* kConnectorsClass = "LTX2TextConnectors";
constexpr const char* kVaeClass = "AutoencoderKLLTX2Video";
constexpr const char* kVocoderClass = "LTX2VocoderWithBWE";
constexpr int64_t kPublishedHeads = 32;
constexpr int64_t kGemmaWidth = 3840;

bool is_diffusers(const Config& config, const char* name) { return config.value("_class_name", "") == name; }

[[noreturn]] void refuse_version(const Checkpoint& weights, std::string_view what) {
  throw InputError(
      concat(weights.name, ": is the ", what, " of LTX-2.0, which is not supported. Use LTX-2.3's or LTX-2.5's"));
}

// Gated attention has one gate for each head, so the gates give the head count.
void measure_heads(const Checkpoint& weights, const std::string& attention, const std::string& prefix,
                   const Config& stated, Config& config) {
  const int64_t width = length_of(weights, attention + ".to_q.weight", 0);
  const std::string gates = attention + ".to_gate_logits.weight";
  int64_t heads =
      has(weights, gates) ? length_of(weights, gates, 0) : stated_size(stated, prefix + "num_attention_heads");
  if (heads == 0 && width >= 2048) heads = kPublishedHeads;
  if (heads == 0 || width % heads != 0) refuse_untold(weights, "how many heads it has", "the upstream config");
  config[prefix + "num_attention_heads"] = heads;
  config[prefix + "attention_head_dim"] = width / heads;
}

void rename_transformer(Checkpoint& weights) {
  const ModelNames names(weights, {&tensor_names()});
  for (const auto& [name, tensor] : std::exchange(weights.tensors, {}))
    add_tensor(weights, names.spell(name, Spelling::diffusers), tensor);
}

std::string transformer_title(const Checkpoint& weights) {
  if (const auto version = later_ltx_version(weights)) return concat("an LTX-", *version, " transformer");
  if (has(weights, "caption_projection")) return "an LTX-2.0 transformer";
  const std::string feed_forward = "transformer_blocks.0.ff.net.2";
  const bool lacks_biases = has(weights, feed_forward) && !has(weights, feed_forward + ".bias");
  return concat("an ", release_name(lacks_biases || has(weights, "keyframes_abs_pos_embedding")), " transformer");
}

std::string transformer_sizes(const Checkpoint& weights) {
  return concat(count_of(weights, "transformer_blocks"), " layers, ", length_of(weights, "proj_in.weight", 0),
                " wide for video and ", length_of(weights, "audio_proj_in.weight", 0), " for audio");
}

std::string transformer_remark(const Checkpoint& weights) {
  const std::optional<Clue<bool>> distilled = is_distilled_ltx({.name = weights.name});
  return concat("by its name, it runs as the ", distilled && distilled->value ? "distilled" : "dev", " model");
}

Config translate_transformer(const Config& given) {
  if (is_diffusers(given, kTransformerClass)) return given;
  Config config = Config::object();
  copy_as(given, {{"positional_embedding_theta", "rope_theta"}}, config);
  for (const char* key : {"num_attention_heads", "audio_num_attention_heads", "num_layers", "norm_eps", "rope_type"})
    copy_as(given, {{key, key}}, config);
  for (const auto& [from, to] : {Rule{"timestep_scale_multiplier", "timestep_scale_multiplier"},
                                 Rule{"av_ca_timestep_scale_multiplier", "cross_attn_timestep_scale_multiplier"}}) {
    // Upstream writes 1000.0.
    if (given.contains(from)) config[to] = std::llround(std::clamp(given.at(from).get<double>(), 0.0, 1e9));
  }
  if (const auto ends = given.find("positional_embedding_max_pos"); ends != given.end())
    config.update({{"pos_embed_max_pos", ends->at(0)}, {"base_height", ends->at(1)}, {"base_width", ends->at(2)}});
  if (const auto ends = given.find("audio_positional_embedding_max_pos"); ends != given.end())
    config["audio_pos_embed_max_pos"] = ends->at(0);
  return config;
}

Config measure_transformer(const Checkpoint& weights, const Config& stated) {
  if (has(weights, "caption_projection")) refuse_version(weights, "transformer");
  Config config{{"_class_name", kTransformerClass},
                {"num_layers", count_of(weights, "transformer_blocks")},
                {"use_prompt_embeddings", false},
                {"use_prompt_adaln_single", has(weights, "prompt_adaln")},
                {"use_keyframes_abs_pos_embedding", has(weights, "keyframes_abs_pos_embedding")}};
  for (const std::string stream : {"", "audio_"}) {
    const std::string block = "transformer_blocks.0." + stream;
    measure_heads(weights, block + "attn1", stream, stated, config);
    config[stream + "in_channels"] = length_of(weights, stream + "proj_in.weight", 1);
    config[stream + "gated_attn"] = has(weights, block + "attn1.to_gate_logits");
    config[stream + "ff_bias"] = has(weights, block + "ff.net.2.bias");
    config[stream + "cross_attn_mod"] = has(weights, block + "prompt_scale_shift_table");
  }
  return config;
}

void rename_connectors(Checkpoint& weights) {
  rename(weights, {{"^video_embeddings_connector", "video_connector"},
                   {"^audio_embeddings_connector", "audio_connector"},
                   {"^video_aggregate_embed", "video_text_proj_in"},
                   {"^audio_aggregate_embed", "audio_text_proj_in"},
                   {"transformer_1d_blocks", "transformer_blocks"},
                   {"q_norm", "norm_q"},
                   {"k_norm", "norm_k"}});
}

// Upstream keeps the connectors' settings in the transformer's config.
Config translate_connectors(const Config& given) {
  if (is_diffusers(given, kConnectorsClass)) return given;
  Config config = Config::object();
  copy_as(given,
          {{"caption_channels", "caption_channels"},
           {"rope_type", "rope_type"},
           {"connector_num_attention_heads", "video_connector_num_attention_heads"},
           {"connector_num_attention_heads", "audio_connector_num_attention_heads"},
           {"audio_connector_num_attention_heads", "audio_connector_num_attention_heads"}},
          config);
  if (const auto ends = given.find("connector_positional_embedding_max_pos"); ends != given.end())
    config["connector_rope_base_seq_len"] = ends->at(0);
  return config;
}

// `weights` must include the text projection.
Config measure_connectors(const Checkpoint& weights, const Config& stated) {
  const int64_t features = length_of(weights, "video_text_proj_in.weight", 1);
  const int64_t text_width = stated_size(stated, "caption_channels");
  if (text_width == 0 || features % text_width != 0)
    refuse_untold(weights, "how wide its text encoder is", R"({"connectors": {"caption_channels": 32}})");
  Config config{{"_class_name", kConnectorsClass},
                {"per_modality_projections", true},
                {"caption_channels", text_width},
                {"text_proj_in_factor", features / text_width},
                {"proj_bias", has(weights, "video_text_proj_in.bias")}};
  for (const std::string stream : {"video", "audio"}) {
    const std::string name = stream + "_connector";
    measure_heads(weights, name + ".transformer_blocks.0.attn1", name + "_", stated, config);
    config[name + "_num_layers"] = count_of(weights, name + ".transformer_blocks");
    config[name + "_num_learnable_registers"] = length_of(weights, name + ".learnable_registers", 0);
    config[name + "_ff_bias"] = has(weights, name + ".transformer_blocks.0.ff.net.2.bias");
    config[stream + "_gated_attn"] = has(weights, name + ".transformer_blocks.0.attn1.to_gate_logits");
  }
  return config;
}

std::vector<Rule> statistics_rules() {
  return {{"per_channel_statistics.mean-of-means", "latents_mean"},
          {"per_channel_statistics.std-of-means", "latents_std"},
          {"per_channel_statistics", ""}};
}

// Upstream numbers resamplers and runs of resnets in one list, in which they alternate.
void rename_vae(Checkpoint& weights) {
  if (has(weights, "decoder.up_blocks.0.upsamplers")) return;
  std::vector<Rule> rules = statistics_rules();
  rules.push_back({"res_blocks", "resnets"});
  rules.push_back({"up_blocks.0", "mid_block"});
  for (int64_t i = 1, count = count_of(weights, "decoder.up_blocks"); i < count; ++i)
    rules.push_back({concat("up_blocks.", i), concat("up_blocks.", (i - 1) / 2, i % 2 == 1 ? ".upsamplers.0" : "")});
  for (int64_t i = 0, count = count_of(weights, "encoder.down_blocks"); i < count; ++i) {
    rules.push_back(
        {concat("down_blocks.", i),
         i + 1 == count ? "mid_block" : concat("down_blocks.", i / 2, i % 2 == 1 ? ".downsamplers.0" : "")});
  }
  rename(weights, rules);
}

Config published_vae(const Checkpoint& /*weights*/) {
  return {{"decoder_causal", false},
          {"upsample_residual", false},
          {"decoder_spatial_padding_mode", "zeros"},
          {"encoder_spatial_padding_mode", "zeros"}};
}

Config translate_vae(const Config& given) {
  if (is_diffusers(given, kVaeClass)) return given;
  Config config = Config::object();
  copy_as(given,
          {{"causal_decoder", "decoder_causal"},
           {"timestep_conditioning", "timestep_conditioning"},
           {"spatial_padding_mode", "decoder_spatial_padding_mode"},
           {"encoder_spatial_padding_mode", "encoder_spatial_padding_mode"},
           {"spatial_padding_mode", "encoder_spatial_padding_mode"}},
          config);
  for (const Config& block : given.value("decoder_blocks", Config::array())) {
    const std::string name = block.at(0);
    if (name.starts_with("compress"))
      config["upsample_residual"].push_back(name == "compress_all" && block.at(1).value("residual", false));
  }
  return config;
}

// `places` is the number of positions in time and space that the resampler folds into channels, or out of them.
const char* resampler_of(int64_t places) {
  if (places == 2) return "temporal";
  return places == 4 ? "spatial" : "spatiotemporal";
}

void measure_decoder(const Checkpoint& weights, Config& config) {
  const auto prepend = [&config](const char* key, const Config& value) {
    if (!config.contains(key)) config[key] = Config::array();
    config[key].insert(config[key].begin(), value);
  };
  int64_t before = length_of(weights, "decoder.conv_in.conv.weight", 0);
  prepend("decoder_layers_per_block", count_of(weights, "decoder.mid_block.resnets"));
  for (int64_t level = 0, levels = count_of(weights, "decoder.up_blocks"); level < levels; ++level) {
    const std::string name = concat("decoder.up_blocks.", level);
    const std::string upsampler = name + ".upsamplers.0.conv.conv.weight";
    const int64_t width = length_of(weights, name + ".resnets.0.conv2.conv.weight", 0);
    const int64_t factor = std::max<int64_t>(before / width, 1);
    prepend("decoder_block_out_channels", width * factor);
    prepend("upsample_factor", factor);
    prepend("decoder_layers_per_block", count_of(weights, name + ".resnets"));
    prepend("decoder_spatio_temporal_scaling", has(weights, upsampler));
    config["upsample_type"].push_back(
        resampler_of(has(weights, upsampler) ? length_of(weights, upsampler, 0) / width : 1));
    before = width;
  }
}

void measure_encoder(const Checkpoint& weights, Config& config) {
  for (int64_t level = 0, levels = count_of(weights, "encoder.down_blocks"); level < levels; ++level) {
    const std::string name = concat("encoder.down_blocks.", level);
    const std::string next = level + 1 < levels ? concat("encoder.down_blocks.", level + 1) : "encoder.mid_block";
    const std::string downsampler = name + ".downsamplers.0.conv.conv.weight";
    const int64_t width = length_of(weights, next + ".resnets.0.conv1.conv.weight", 1);
    config["block_out_channels"].push_back(width);
    config["down_block_types"].push_back("LTX2VideoDownBlock3D");
    config["layers_per_block"].push_back(count_of(weights, name + ".resnets"));
    config["spatio_temporal_scaling"].push_back(has(weights, downsampler));
    config["downsample_type"].push_back(
        resampler_of(has(weights, downsampler) ? width / length_of(weights, downsampler, 0) : 1));
  }
  config["layers_per_block"].push_back(count_of(weights, "encoder.mid_block.resnets"));
}

Config measure_vae(const Checkpoint& weights, const Config& stated) {
  const int64_t channels = length_of(weights, "decoder.conv_in.conv.weight", 1);
  if (channels == 128 && count_of(weights, "decoder.up_blocks") == 3) refuse_version(weights, "video VAE");
  const auto pixels = static_cast<double>(length_of(weights, "decoder.conv_out.conv.weight", 0));
  Config config{
      {"_class_name", kVaeClass}, {"latent_channels", channels}, {"patch_size", std::llround(std::sqrt(pixels / 3))}};
  // A diffusers config already has the per-level lists.
  if (stated.contains("decoder_block_out_channels")) return config;
  measure_decoder(weights, config);
  if (has(weights, "encoder")) measure_encoder(weights, config);
  return config;
}

// The tensor shapes give the whole config.
Config measure_audio_vae(const Checkpoint& weights, const Config& /*stated*/) {
  constexpr int64_t kStride = 4;
  const int64_t base = length_of(weights, "decoder.conv_out.conv.weight", 1);
  const int64_t channels = length_of(weights, "decoder.conv_in.conv.weight", 1);
  Config config{{"_class_name", "AutoencoderKLLTX2Audio"},
                {"base_channels", base},
                {"latent_channels", channels},
                {"mel_bins", length_of(weights, "latents_mean", 0) / channels * kStride},
                {"output_channels", length_of(weights, "decoder.conv_out.conv.weight", 0)},
                {"num_res_blocks", count_of(weights, "decoder.up.0.block") - 1}};
  for (int64_t level = 0, levels = count_of(weights, "decoder.up"); level < levels; ++level)
    config["ch_mult"].push_back(length_of(weights, concat("decoder.up.", level, ".block.0.conv2.conv.weight"), 0) /
                                base);
  return config;
}

void rename_vocoder(Checkpoint& weights) {
  rename(weights, {{"resblocks", "resnets"},
                   {"ups", "upsamplers"},
                   {"conv_pre", "conv_in"},
                   {"conv_post", "conv_out"},
                   {"act_post", "act_out"},
                   {"downsample.lowpass", "downsample"}});
}

Config published_vocoder(const Checkpoint& /*weights*/) {
  Config config{{"upsample_factors", {5, 2, 2, 2, 2, 2}}, {"bwe_upsample_factors", {6, 5, 2, 2, 2}}};
  for (const std::string prefix : {"", "bwe_"}) {
    config[prefix + "resnet_dilations"] = Config(3, Config{1, 3, 5});
    config[prefix + "antialias_ratio"] = 2;
  }
  return config;
}

Config translate_vocoder(const Config& given) {
  if (is_diffusers(given, kVocoderClass)) return given;
  Config config = Config::object();
  const Config extension = given.value("bwe", Config::object());
  copy_as(given.value("vocoder", Config::object()),
          {{"upsample_rates", "upsample_factors"}, {"resblock_dilation_sizes", "resnet_dilations"}}, config);
  copy_as(extension, {{"upsample_rates", "bwe_upsample_factors"}, {"resblock_dilation_sizes", "bwe_resnet_dilations"}},
          config);
  for (const char* key : {"hop_length", "input_sampling_rate", "output_sampling_rate"})
    copy_as(extension, {{key, key}}, config);
  return config;
}

Config measure_vocoder(const Checkpoint& weights, const Config& stated) {
  Config config{{"_class_name", kVocoderClass},
                {"filter_length", length_of(weights, "mel_stft.stft_fn.forward_basis", 2)},
                {"num_mel_channels", length_of(weights, "mel_stft.mel_basis", 0)}};
  for (const auto& [name, prefix] : {Rule{"vocoder", ""}, Rule{"bwe_generator", "bwe_"}}) {
    const int64_t levels = count_of(weights, name + ".upsamplers");
    if (levels == 0 || std::cmp_not_equal(levels, stated.at(prefix + "upsample_factors").size()))
      refuse_untold(weights, "the rates of its upsamplers", "the upstream config");
    config[prefix + "in_channels"] = length_of(weights, name + ".conv_in.weight", 1);
    config[prefix + "hidden_channels"] = length_of(weights, name + ".conv_in.weight", 0);
    config[prefix + "out_channels"] = length_of(weights, name + ".conv_out.weight", 0);
    config[prefix + "final_bias"] = has(weights, name + ".conv_out.bias");
    config[prefix + "antialias_kernel_size"] = length_of(weights, name + ".act_out.upsample.filter", 2);
    for (int64_t i = 0; i < levels; ++i)
      config[prefix + "upsample_kernel_sizes"].push_back(
          length_of(weights, concat(name, ".upsamplers.", i, ".weight"), 2));
    for (int64_t i = 0, count = count_of(weights, name + ".resnets") / levels; i < count; ++i) {
      config[prefix + "resnet_kernel_sizes"].push_back(
          length_of(weights, concat(name, ".resnets.", i, ".convs1.0.weight"), 2));
    }
  }
  return config;
}

// Upstream's pooler is torch's MultiheadAttention, which stacks Q, K and V.
void rename_duration_head(Checkpoint& weights) {
  for (const char* kind : {"weight", "bias"}) {
    const auto stacked = weights.tensors.find(concat("attention_pooler.cross_attn.in_proj_", kind));
    if (stacked == weights.tensors.end()) continue;
    const int64_t rows = length_of(weights, stacked->first, 0);
    if (rows % 3 != 0) continue;
    for (int64_t start = 0; const char* part : {"to_q.", "to_k.", "to_v."}) {
      add_tensor(weights, concat("attention_pooler.", part, kind), stacked->second.slice({start, rows / 3}));
      start += rows / 3;
    }
    weights.tensors.erase(stacked);
  }
  rename(weights, {{"cross_attn.out_proj", "to_out"}});
}

Config measure_duration_head(const Checkpoint& weights, const Config& /*stated*/) {
  return {{"_class_name", "LTX2DurationHead"},
          {"video_cross_attention_dim", length_of(weights, "video_input_proj.weight", 1)},
          {"audio_cross_attention_dim", length_of(weights, "audio_input_proj.weight", 1)},
          {"pooler_hidden_dim", length_of(weights, "attention_pooler.query_tokens", 1)},
          {"num_queries", length_of(weights, "attention_pooler.query_tokens", 0)},
          {"mlp_hidden_dim", length_of(weights, "mlp_hidden.weight", 0)}};
}

std::string latent_sizes(const Checkpoint& weights) {
  return concat(length_of(weights, "decoder.conv_in.conv.weight", 1), " latent channels");
}

}  // namespace

const NetworkFormat& transformer_format() {
  static const NetworkFormat format{
      .part = "transformer",
      .flag = "--diffusion-model",
      .signature_tensors = {"audio_patchify_proj.weight", "audio_time_embed.linear.weight"},
      .title = transformer_title,
      .sizes = transformer_sizes,
      .remark = transformer_remark,
      .rename = rename_transformer,
      .published = [](const Checkpoint&) { return Config{{"rope_type", "split"}}; },
      .translate = translate_transformer,
      .measure = measure_transformer};
  return format;
}

const NetworkFormat& connectors_format() {
  static const NetworkFormat format{
      .part = "connectors",
      .flag = "--embeddings-connectors",
      .signature_tensors = {"video_embeddings_connector.learnable_registers", "video_connector.learnable_registers"},
      .starts = {"video_embeddings_connector.", "audio_embeddings_connector.", "video_connector.", "audio_connector."},
      .title = [](const Checkpoint&) { return std::string("LTX's pair of text connectors"); },
      .rename = rename_connectors,
      .published = [](const Checkpoint&) { return Config{{"rope_type", "split"}, {"caption_channels", kGemmaWidth}}; },
      .translate = translate_connectors,
      .measure = measure_connectors};
  return format;
}

const NetworkFormat& projection_format() {
  static const NetworkFormat format{
      .part = "projection",
      .flag = "--embeddings-connectors",
      .signature_tensors = {"video_aggregate_embed.weight", "video_text_proj_in.weight"},
      .starts = {"video_aggregate_embed.", "audio_aggregate_embed.", "video_text_proj_in.", "audio_text_proj_in."},
      .title = [](const Checkpoint&) { return std::string("LTX's text projection"); },
      .rename = rename_connectors};
  return format;
}

void measure_vae_encoder(const Checkpoint& weights, Config& config) { measure_encoder(weights, config); }

const NetworkFormat& vae_format() {
  static const NetworkFormat format{.part = "vae",
                                    .flag = "--vae",
                                    .signature_tensors = {"decoder.up_blocks.0.res_blocks.0.conv1.conv.weight",
                                                          "decoder.up_blocks.0.upsamplers.0.conv.conv.weight"},
                                    .title = [](const Checkpoint&) { return std::string("LTX's video VAE"); },
                                    .sizes = latent_sizes,
                                    .rename = rename_vae,
                                    .published = published_vae,
                                    .translate = translate_vae,
                                    .measure = measure_vae};
  return format;
}

const NetworkFormat& audio_vae_format() {
  static const NetworkFormat format{.part = "audio_vae",
                                    .flag = "--audio-vae",
                                    .signature_tensors = {"decoder.mid.block_1.conv1.conv.weight"},
                                    .title = [](const Checkpoint&) { return std::string("LTX's audio VAE"); },
                                    .sizes = latent_sizes,
                                    .rename = [](Checkpoint& weights) { rename(weights, statistics_rules()); },
                                    .translate = [](const Config&) { return Config::object(); },
                                    .measure = measure_audio_vae};
  return format;
}

const NetworkFormat& vocoder_format() {
  static const NetworkFormat format{
      .part = "vocoder",
      .flag = "--audio-vae",
      .signature_tensors = {"bwe_generator.conv_pre.weight", "bwe_generator.conv_in.weight"},
      .title = [](const Checkpoint&) { return std::string("LTX's vocoder"); },
      .rename = rename_vocoder,
      .published = published_vocoder,
      .translate = translate_vocoder,
      .measure = measure_vocoder};
  return format;
}

const NetworkFormat& duration_head_format() {
  static const NetworkFormat format{.part = "duration_head",
                                    .flag = "--duration-head",
                                    .signature_tensors = {"attention_pooler.query_tokens"},
                                    .title = [](const Checkpoint&) { return std::string("LTX-2.5's duration head"); },
                                    .rename = rename_duration_head,
                                    .measure = measure_duration_head};
  return format;
}

}  // namespace mutoscope::ltx2
