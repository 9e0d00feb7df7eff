// This file defines the formats of Wan's transformers and VAEs.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "adapters/names.h"
#include "core/text.h"
#include "families/wan/formats.h"
#include "families/wan/tensor_names.h"
#include "model_files/network_format.h"
#include "mutoscope/error.h"

namespace mutoscope::wan {
namespace {

using namespace parts;

constexpr int64_t kHeadDim = 128;
constexpr const char* kPatches = "patch_embedding.weight";
constexpr const char* kImageEmbedder = "condition_embedder.image_embedder";

// Each latent channel has a mean and a standard deviation. Upstream keeps them in its code.
constexpr std::array kMean21{-0.7571, -0.7089, -0.9113, 0.1075,  -0.1745, 0.9653,  -0.1517, 1.5508,
                             0.4134,  -0.0715, 0.5517,  -0.3632, -0.1922, -0.9497, 0.2503,  -0.2921};
constexpr std::array kDeviation21{2.8184, 1.4541, 2.3275, 2.6558, 1.2196, 1.7708, 2.6052, 2.0743,
                                  3.2687, 2.1526, 2.8652, 1.5579, 1.6382, 1.1253, 2.8251, 1.9160};
constexpr std::array kMean22{-0.2289, -0.0052, -0.1323, -0.2339, -0.2799, 0.0174,  0.1838,  0.1557,  -0.1382, 0.0542,
                             0.2813,  0.0891,  0.1570,  -0.0098, 0.0375,  -0.1825, -0.2246, -0.1207, -0.0698, 0.5109,
                             0.2665,  -0.2108, -0.2158, 0.2502,  -0.2055, -0.0322, 0.1109,  0.1567,  -0.0729, 0.0899,
                             -0.2799, -0.1230, -0.0313, -0.1649, 0.0117,  0.0723,  -0.2839, -0.2083, -0.0520, 0.3748,
                             0.0152,  0.1957,  0.1433,  -0.2944, 0.3573,  -0.0548, -0.1681, -0.0667};
constexpr std::array kDeviation22{0.4765, 1.0364, 0.4514, 1.1677, 0.5313, 0.4990, 0.4818, 0.5013, 0.8158, 1.0344,
                                  0.5894, 1.0901, 0.6885, 0.6165, 0.8454, 0.4978, 0.5759, 0.3523, 0.7135, 0.6804,
                                  0.5833, 1.4146, 0.8986, 0.5659, 0.7069, 0.5338, 0.4889, 0.4917, 0.4069, 0.4999,
                                  0.6866, 0.4093, 0.5709, 0.6065, 0.6415, 0.4944, 0.5726, 1.2042, 0.5458, 1.6887,
                                  0.3971, 1.0600, 0.3943, 0.5537, 0.5444, 0.4089, 0.7468, 0.7744};

void rename_transformer(Checkpoint& weights) {
  const ModelNames names(weights, {&tensor_names()});
  for (auto [old_name, tensor] : std::exchange(weights.tensors, {})) {
    const std::string name = names.spell(old_name, Spelling::diffusers);
    // ggml's tools drop a leading axis of 1.
    if ((name.ends_with("scale_shift_table") || name.ends_with("pos_embed")) && tensor.shape.size() == 2)
      tensor.shape.insert(tensor.shape.begin(), 1);
    add_tensor(weights, name, tensor);
  }
}

// The result is empty for a supported model.
std::string unsupported_task(const Checkpoint& weights) {
  if (has(weights, "face_adapter")) return "Animate";
  if (has(weights, "audio_injector")) return "S2V";
  return has(weights, "control_adapter") || has(weights, "ref_conv") ? "Fun Control" : "";
}

int64_t out_channels(const Checkpoint& weights) {
  return length_of(weights, "proj_out.weight", 0) / length_of(weights, kPatches, 3) / length_of(weights, kPatches, 4);
}

std::string transformer_title(const Checkpoint& weights) {
  const int64_t width = length_of(weights, kPatches, 0);
  const std::map<int64_t, std::string> published{{1536, " 1.3B"}, {3072, " 5B"}, {5120, " 14B"}};
  const auto titled = [&](const std::string& name) {
    return concat("a ", name, published.contains(width) ? published.at(width) : "", " transformer");
  };
  if (const std::string task = unsupported_task(weights); !task.empty()) return titled("Wan " + task);
  if (has(weights, "vace_blocks")) return titled(width == 5120 ? "Wan 2.1 or 2.2 VACE" : "Wan 2.1 VACE");
  if (has(weights, concat(kImageEmbedder, ".pos_embed"))) return titled("Wan 2.1 FLF2V");
  if (has(weights, kImageEmbedder)) return titled("Wan 2.1 I2V");
  const bool takes_images = length_of(weights, kPatches, 1) > out_channels(weights);
  if (out_channels(weights) == std::ssize(kMean22))
    return titled(takes_images ? "Wan 2.2 Fun Inpaint" : "Wan 2.2 TI2V");
  if (takes_images) return titled("Wan 2.2 I2V");
  return titled(width == 1536 ? "Wan 2.1 T2V" : "Wan 2.1 or 2.2 T2V");
}

std::string transformer_sizes(const Checkpoint& weights) {
  const int64_t vace = count_of(weights, "vace_blocks");
  return concat(count_of(weights, "blocks"), " layers", vace > 0 ? concat(" and ", vace, " of VACE") : "", ", ",
                length_of(weights, kPatches, 0), " wide, ", out_channels(weights), " latent channels");
}

Config translate_transformer(const Config& given) {
  Config config = given;
  if (const std::string name = given.value("_class_name", ""); name == "WanModel" || name == "VaceWanModel")
    config.erase("_class_name");
  copy_as(given,
          {{"num_heads", "num_attention_heads"},
           {"in_dim", "in_channels"},
           {"out_dim", "out_channels"},
           {"vace_in_dim", "vace_in_channels"}},
          config);
  return config;
}

// Unless a config lists them, VACE's blocks are spread evenly from the first layer, as in all published models.
Config vace_layers_of(const Checkpoint& weights, const Config& stated) {
  const int64_t count = count_of(weights, "vace_blocks");
  Config listed = stated.value("vace_layers", Config());
  if (listed.is_array() && std::cmp_equal(listed.size(), count)) return listed;
  const int64_t layers = count_of(weights, "blocks");
  const int64_t step = ceil_div(layers, std::max<int64_t>(count, 1));
  if (count == 0 || (count - 1) * step >= layers)
    refuse_untold(weights, "which layers its VACE blocks add to", R"({"vace_layers": [0, 1, 3]})");
  Config spread = Config::array();
  for (int64_t k = 0; k < count; ++k) spread.push_back(k * step);
  return spread;
}

Config measure_transformer(const Checkpoint& weights, const Config& stated) {
  if (!unsupported_task(weights).empty()) {
    throw InputError(concat(weights.name, ": is ", transformer_title(weights),
                            ", which is not supported. Use a T2V, I2V, TI2V or VACE one"));
  }
  const int64_t width = length_of(weights, kPatches, 0);
  const int64_t head_dim = stated_size(stated, "attention_head_dim");
  int64_t heads = stated_size(stated, "num_attention_heads");
  if (heads == 0 && head_dim > 0) heads = width / head_dim;
  if (heads == 0 && width % kHeadDim == 0) heads = width / kHeadDim;
  if (heads == 0 || width % heads != 0) refuse_untold(weights, "how many heads it has", R"({"num_heads": 4})");

  const auto size_if_there = [&](const std::string& name, size_t axis) {
    return has(weights, name) ? Config(length_of(weights, name, axis)) : Config();
  };
  Config config{{"_class_name", "WanTransformer3DModel"},
                {"dim", width},
                {"num_attention_heads", heads},
                {"attention_head_dim", width / heads},
                {"num_layers", count_of(weights, "blocks")},
                {"ffn_dim", length_of(weights, "blocks.0.ffn.net.0.proj.weight", 0)},
                {"in_channels", length_of(weights, kPatches, 1)},
                {"out_channels", out_channels(weights)},
                {"patch_size",
                 {length_of(weights, kPatches, 2), length_of(weights, kPatches, 3), length_of(weights, kPatches, 4)}},
                {"text_dim", length_of(weights, "condition_embedder.text_embedder.linear_1.weight", 1)},
                {"freq_dim", length_of(weights, "condition_embedder.time_embedder.linear_1.weight", 1)},
                {"cross_attn_norm", has(weights, "blocks.0.norm2")},
                {"image_dim", size_if_there(concat(kImageEmbedder, ".norm1.weight"), 0)},
                {"pos_embed_seq_len", size_if_there(concat(kImageEmbedder, ".pos_embed"), 1)},
                {"added_kv_proj_dim", size_if_there("blocks.0.attn2.add_k_proj.weight", 1)}};
  if (has(weights, "vace_blocks")) {
    config["_class_name"] = "WanVACETransformer3DModel";
    config["vace_in_channels"] = length_of(weights, "vace_patch_embedding.weight", 1);
    config["vace_layers"] = vace_layers_of(weights, stated);
  }
  return config;
}

// Wan 2.2 has a list of layers for each level, which ends with that level's resampler.
void add_nested_levels(const Checkpoint& weights, const std::string& side, const std::string& way,
                       std::vector<Rule>& rules) {
  const std::string list = way + "samples";
  for (int64_t level = count_of(weights, concat(side, ".", list)); level-- > 0;) {
    const std::string old_level = concat(side, ".", list, ".", level, ".", list);
    const std::string new_level = concat(side, ".", way, "_blocks.", level);
    const std::string last = concat(old_level, ".", count_of(weights, old_level) - 1);
    if (has(weights, last + ".resample")) rules.push_back({last, concat(new_level, ".", way, "sampler")});
    rules.push_back({old_level, new_level + ".resnets"});
  }
}

// Wan 2.1 has one list of layers for all levels. diffusers keeps that flat list for the encoder.
void add_flat_levels(const Checkpoint& weights, std::vector<Rule>& rules) {
  rules.push_back({"encoder.downsamples", "encoder.down_blocks"});
  const int64_t count = count_of(weights, "decoder.upsamples");
  for (int64_t index = 0, level = 0, resnet = 0; index < count; ++index) {
    const std::string name = concat("decoder.upsamples.", index);
    if (has(weights, name + ".resample")) {
      rules.push_back({name, concat("decoder.up_blocks.", level++, ".upsamplers.0")});
      resnet = 0;
    } else {
      rules.push_back({name, concat("decoder.up_blocks.", level, ".resnets.", resnet++)});
    }
  }
}

void rename_vae(Checkpoint& weights) {
  std::vector<Rule> rules{{"^conv1", "quant_conv"},
                          {"^conv2", "post_quant_conv"},
                          {"^encoder.conv1", "encoder.conv_in"},
                          {"^decoder.conv1", "decoder.conv_in"},
                          {"head.0", "norm_out"},
                          {"head.2", "conv_out"},
                          {"middle.0", "mid_block.resnets.0"},
                          {"middle.1", "mid_block.attentions.0"},
                          {"middle.2", "mid_block.resnets.1"},
                          {"residual.0", "norm1"},
                          {"residual.2", "conv1"},
                          {"residual.3", "norm2"},
                          {"residual.6", "conv2"},
                          {"shortcut", "conv_shortcut"}};
  if (has(weights, "decoder.upsamples.0.upsamples")) {
    add_nested_levels(weights, "encoder", "down", rules);
    add_nested_levels(weights, "decoder", "up", rules);
  } else {
    add_flat_levels(weights, rules);
  }
  rename(weights, rules);
}

bool is_residual(const Checkpoint& weights) { return has(weights, "decoder.up_blocks.0.upsampler"); }
int64_t latent_channels(const Checkpoint& weights) { return length_of(weights, "decoder.conv_in.weight", 1); }

Config published_vae(const Checkpoint& weights) {
  if (latent_channels(weights) == std::ssize(kMean21))
    return {{"latents_mean", kMean21}, {"latents_std", kDeviation21}};
  if (latent_channels(weights) == std::ssize(kMean22))
    return {{"latents_mean", kMean22}, {"latents_std", kDeviation22}};
  return Config::object();
}

// The result is the channel count of the encoder's input patches. A decoder that outputs more upscales the image.
int64_t input_channels(const Checkpoint& weights, const Config& stated) {
  if (has(weights, "encoder")) return length_of(weights, "encoder.conv_in.weight", 1);
  const bool has_patches = is_residual(weights) || stated_size(stated, "patch_size") > 1;
  return has_patches ? length_of(weights, "decoder.conv_out.weight", 0) : 3;
}

std::string vae_title(const Checkpoint& weights) {
  const auto output = weights.tensors.find("decoder.conv_out.weight");
  const bool enlarges = !is_residual(weights) && output != weights.tensors.end() &&
                        length_of(weights, output->first, 0) == 4 * input_channels(weights, Config::object());
  return enlarges ? "a Wan 2.1 VAE that doubles the size" : concat("the Wan 2.", is_residual(weights) ? 2 : 1, " VAE");
}

Config measure_vae(const Checkpoint& weights, const Config& stated) {
  if (!stated.contains("latents_mean"))
    refuse_untold(weights, "the scale of its latents", R"({"vae": {"latents_mean": [...], "latents_std": [...]}})");
  const int64_t base = length_of(weights, "decoder.conv_out.weight", 1);
  const int64_t pixels = input_channels(weights, stated);
  const int64_t levels = count_of(weights, "decoder.up_blocks");
  std::vector<int64_t> multipliers;
  std::vector<bool> halves_time;
  for (int64_t level = levels; level-- > 0;) {
    const std::string name = concat("decoder.up_blocks.", level);
    multipliers.push_back(length_of(weights, name + ".resnets.0.conv2.weight", 0) / base);
    if (level + 1 < levels)
      halves_time.push_back(
          has(weights, name + (is_residual(weights) ? ".upsampler" : ".upsamplers.0") + ".time_conv"));
  }
  Config config{{"_class_name", "AutoencoderKLWan"},
                {"z_dim", latent_channels(weights)},
                {"decoder_base_dim", base},
                {"dim_mult", multipliers},
                {"temperal_downsample", halves_time},
                {"num_res_blocks", count_of(weights, "decoder.up_blocks.0.resnets") - 1},
                {"is_residual", is_residual(weights)},
                {"in_channels", pixels},
                {"out_channels", length_of(weights, "decoder.conv_out.weight", 0)},
                {"patch_size", std::llround(std::sqrt(static_cast<double>(pixels) / 3))}};
  if (has(weights, "encoder")) config["base_dim"] = length_of(weights, "encoder.conv_in.weight", 0);
  return config;
}

}  // namespace

const NetworkFormat& transformer_format() {
  static const NetworkFormat format{
      .part = "transformer",
      .flag = "--diffusion-model",
      .signature_tensors = {"text_embedding.0.weight", "condition_embedder.text_embedder.linear_1.weight"},
      .title = transformer_title,
      .sizes = transformer_sizes,
      .rename = rename_transformer,
      .translate = translate_transformer,
      .measure = measure_transformer};
  return format;
}

const NetworkFormat& vae_format() {
  static const NetworkFormat format{
      .part = "vae",
      .flag = "--vae",
      .signature_tensors = {"decoder.middle.1.to_qkv.weight", "decoder.mid_block.attentions.0.to_qkv.weight"},
      .title = vae_title,
      .sizes = [](const Checkpoint& weights) { return concat(latent_channels(weights), " latent channels"); },
      .rename = rename_vae,
      .published = published_vae,
      .measure = measure_vae};
  return format;
}

}  // namespace mutoscope::wan
