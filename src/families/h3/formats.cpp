#include "families/h3/formats.h"

#include <array>

#include "adapters/fused_rows.h"
#include "core/text.h"
#include "families/h3/networks/config.h"
#include "families/h3/qkv_order.h"
#include "families/h3/tensor_names.h"

namespace mutoscope::h3 {
namespace {

using namespace parts;

// Each of the video's latent channels has a mean and a standard deviation, which not every single file holds.
constexpr std::array kLatentMean{0.85809034,  -0.96065915, 1.06616402,  -0.50903255, -0.27275819, -1.36754143,
                                 -0.25532550, -0.26907554, -0.53768408, -0.04640973, 0.66573703,  0.19690128,
                                 -0.54606080, -0.40353420, -0.23683025, 0.25928453,  -0.30133945, 0.21134199,
                                 -1.12068486, 0.35819334,  -0.04225144, 0.26048300,  0.22864093,  0.70560318};
constexpr std::array kLatentDeviation{1.22237742, 1.27672637, 1.68317747, 1.75494552, 1.56362164, 2.19414353,
                                      0.96531379, 1.05698860, 0.84194893, 0.77299529, 1.89559376, 0.94684184,
                                      0.79968095, 0.44988900, 0.71973997, 0.69362932, 2.96109509, 2.76941991,
                                      3.04961848, 2.10880542, 3.27622628, 3.16273570, 2.28168130, 2.61278439};

// The result is the config with no class name, if it has one of upstream's.
Config without_class(Config config, std::initializer_list<const char*> upstream_classes) {
  for (const char* name : upstream_classes) {
    if (config.value("_class_name", "") == name) config.erase("_class_name");
  }
  return config;
}

// `mlp.fc1` keeps its name, since diffusers' layer has its halves the other way round.
void rename_transformer(Checkpoint& weights) {
  for (const auto& [old_name, tensor] : std::exchange(weights.tensors, {})) {
    std::string name = tensor_names().translate(old_name, Spelling::diffusers);
    if (const std::string_view own = "mlp.fc1.weight"; old_name.ends_with(own))
      name.replace(name.rfind("ff.net."), std::string::npos, own);
    add_tensor(weights, name, tensor);
  }
}

std::string transformer_title(const Checkpoint& weights) {
  return concat("a ", has(weights, "adaln_t_table") ? "pruned " : "", "MiniMax-H3 transformer");
}

std::string transformer_remark(const Checkpoint& weights) {
  Checkpoint copy = weights;
  const std::string remark = settle_qkv_order(copy, "auto");
  return remark.empty() ? "Q, K and V are separate, as in diffusers" : remark;
}

Config translate_transformer(const Config& given) {
  Config config = without_class(given, {"MiniMaxH3DiTModel"});
  copy_as(given,
          {{"token_refiner_num_layers", "num_refiner_layers"},
           {"ffn_hidden_size", "ffn_dim"},
           {"latents_dim", "in_channels"},
           {"audio_latents_dim", "audio_in_channels"},
           {"timestep_input_dim", "freq_dim"},
           {"time_embed_hidden_size", "time_embed_hidden_dim"},
           {"rope_inv_freq_len", "rope_freq_dim"}},
          config);
  return config;
}

Config measure_transformer(const Checkpoint& weights, const Config& stated) {
  const auto length = [&weights](const char* name, size_t axis = 0) {
    return length_of(weights, concat("transformer_blocks.0.", name, ".weight"), axis);
  };
  const bool is_fused = has(weights, "transformer_blocks.0.attn.qkv_proj");
  const int64_t head_dim = length("attn.norm_q");
  Config config{{"_class_name", "MiniMaxH3Transformer3DModel"},
                {"hidden_size", length("norm1")},
                {"num_layers", count_of(weights, "transformer_blocks")},
                {"num_refiner_layers", count_of(weights, "token_refiner.refiner_blocks")},
                {"attention_head_dim", head_dim},
                {"num_attention_heads", (is_fused ? length("attn.qkv_proj") / 3 : length("attn.to_q")) / head_dim},
                {"ffn_dim", length(has(weights, "transformer_blocks.0.mlp.fc1") ? "mlp.fc1" : "ff.net.0.proj") / 2},
                {"in_channels", length_of(weights, "proj_out.bias", 0) / (kPatchSide * kPatchSide)},
                {"audio_in_channels", length_of(weights, "audio_proj_out.bias", 0)},
                {"text_dim", length_of(weights, "context_embedder.weight", 1)}};
  if (!has(weights, "adaln_t_table")) {
    config["freq_dim"] = length_of(weights, "time_embedder.linear_1.weight", 1);
    config["time_embed_hidden_dim"] = length_of(weights, "time_embedder.linear_1.bias", 0);
    config["time_embed_dim"] = length_of(weights, "time_embedder.linear_2.bias", 0);
  }
  if (has(weights, "rope.inv_freq")) {
    config["rope_freq_dim"] = length_of(weights, "rope.inv_freq", 0);
  } else if (head_dim != tensor_names().fused.head_dim && stated_size(stated, "rope_freq_dim") == 0) {
    refuse_untold(weights, "how many frequencies it rotates by", R"({"rope_freq_dim": 4})");
  }
  return config;
}

// The decoder's fused layers take the transformer's names, and its QKV goes head by head in every file.
void rename_vae(Checkpoint& weights) {
  if (!has(weights, "decoder.x_embedder")) return;
  rename(weights, {{"^encoder.down", "encoder.down_blocks"},
                   {"block", "resnets"},
                   {"nin_shortcut", "conv_shortcut"},
                   {"downsample", "downsamplers.0"},
                   {"x_embedder", "proj_in"},
                   {"to_qkv", "qkv_proj"},
                   {"to_out", "to_out.0"},
                   {"ff.w1", "mlp.fc1"},
                   {"ff.w2", "ff.net.2"}});
  for (auto& [path, metadata] : weights.files) metadata[kQkvOrderKey] = "heads";
}

Config published_vae(const Checkpoint& weights) {
  constexpr int64_t kPublishedWidth = 2048;
  if (length_of(weights, "decoder.norm_out.weight", 0) != kPublishedWidth) return Config::object();
  Config config{{"decoder_attention_head_dim", 64}};
  if (!has(weights, "latents_mean")) config.update({{"latents_mean", kLatentMean}, {"latents_std", kLatentDeviation}});
  return config;
}

Config translate_vae(const Config& given) {
  Config config = without_class(given, {"MiniMaxH3VideoVAE", "AutoencoderKLLegacy"});
  copy_as(given,
          {{"space_down", "spatial_downsample_factors"},
           {"time_down", "temporal_downsample_factors"},
           {"padding_mode", "spatial_padding_mode"},
           {"vae_clip_length", "clip_length"},
           {"vae_token_drop", "token_drop"}},
          config);
  copy_as(given.value("vit_decoder_kwargs", Config::object()),
          {{"dim_head", "decoder_attention_head_dim"},
           {"rope_theta", "decoder_rope_theta"},
           {"rope_dim_ratio", "decoder_rope_dim_ratio"}},
          config);
  return config;
}

Config measure_vae(const Checkpoint& weights, const Config& stated) {
  const int64_t width = length_of(weights, "decoder.norm_out.weight", 0);
  const int64_t head_dim = stated_size(stated, "decoder_attention_head_dim");
  if (head_dim == 0) refuse_untold(weights, "how many heads it has", R"({"vae": {"decoder_attention_head_dim": 16}})");
  const std::string first = "decoder.transformer_blocks.0.";
  const std::string feed_forward = first + (has(weights, first + "mlp.fc1") ? "mlp.fc1.bias" : "ff.net.0.proj.bias");
  const auto registers = weights.tensors.find("decoder.register_tokens");
  Config config{{"_class_name", "AutoencoderKLMiniMaxH3"},
                {"latent_channels", length_of(weights, "post_quant_conv.bias", 0)},
                {"decoder_num_layers", count_of(weights, "decoder.transformer_blocks")},
                {"decoder_num_attention_heads", width / head_dim},
                {"decoder_ffn_mult", length_of(weights, feed_forward, 0) / (2 * width)},
                {"decoder_num_register_tokens",
                 registers == weights.tensors.end() ? 0 : element_count(registers->second.shape) / width},
                {"layers_per_block", count_of(weights, "encoder.down_blocks.0.resnets")},
                {"block_out_channels", Config::array()}};
  for (int64_t level = 0; level < count_of(weights, "encoder.down_blocks"); ++level)
    config["block_out_channels"].push_back(
        length_of(weights, concat("encoder.down_blocks.", level, ".resnets.0.conv2.bias"), 0));
  return config;
}

Config translate_audio_vae(const Config& given) {
  Config config = without_class(given, {"MiniMaxH3AudioVAE"});
  copy_as(given, {{"sample_rate", "sampling_rate"}}, config);
  return config;
}

Config measure_audio_vae(const Checkpoint& weights, const Config& /*stated*/) {
  return {{"_class_name", "AutoencoderKLMiniMaxH3Audio"},
          {"latent_channels", length_of(weights, "mean_proj.bias", 0)},
          {"latent_dim", length_of(weights, "dec_in_proj.bias", 0)},
          {"encoder_dim", length_of(weights, "encoder.block.0.bias", 0)},
          {"decoder_dim", length_of(weights, "decoder.conv_pre.bias", 0)}};
}

}  // namespace

const NetworkFormat& transformer_format() {
  static const NetworkFormat format{.part = "transformer",
                                    .flag = "--diffusion-model",
                                    .signature_tensors = {"token_refiner.final_norm.weight"},
                                    .title = transformer_title,
                                    .sizes =
                                        [](const Checkpoint& weights) {
                                          return depth_and_width(weights, "transformer_blocks",
                                                                 "token_refiner.final_norm.weight");
                                        },
                                    .remark = transformer_remark,
                                    .rename = rename_transformer,
                                    .translate = translate_transformer,
                                    .measure = measure_transformer};
  return format;
}

const NetworkFormat& vae_format() {
  static const NetworkFormat format{.part = "vae",
                                    .flag = "--vae",
                                    .signature_tensors = {"decoder.transformer_blocks.0.scale1"},
                                    .title = [](const Checkpoint&) { return std::string("MiniMax-H3's video VAE"); },
                                    .rename = rename_vae,
                                    .published = published_vae,
                                    .translate = translate_vae,
                                    .measure = measure_vae};
  return format;
}

const NetworkFormat& audio_vae_format() {
  static const NetworkFormat format{.part = "audio_vae",
                                    .flag = "--audio-vae",
                                    .signature_tensors = {"pre_block.attn.qkv.weight"},
                                    .title = [](const Checkpoint&) { return std::string("MiniMax-H3's audio VAE"); },
                                    .rename =
                                        [](Checkpoint& weights) {
                                          rename(weights, {{"parametrizations.weight.original0", "weight_g"},
                                                           {"parametrizations.weight.original1", "weight_v"}});
                                        },
                                    .translate = translate_audio_vae,
                                    .measure = measure_audio_vae};
  return format;
}

}  // namespace mutoscope::h3
