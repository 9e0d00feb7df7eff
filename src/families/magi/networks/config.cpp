#include "families/magi/networks/config.h"

#include <cmath>

#include "core/text.h"
#include "layers/config_reading.h"

namespace mutoscope::magi {
namespace {

int64_t share_of(int64_t width, const Json& ratio, double fallback) {
  const double share = std::floor(static_cast<double>(width) * ratio.number_or(fallback));
  if (share < 1 || share > 1 << 20) ratio.refuse("gives no usable width");
  return static_cast<int64_t>(share);
}

DType type_named(const std::string& name) {
  if (name == "torch.bfloat16") return DType::bf16;
  return name == "torch.float16" ? DType::f16 : DType::f32;
}

}  // namespace

Json published_config(const Checkpoint& checkpoint, bool distilled) {
  const auto embedding = checkpoint.tensors.find("x_embedder.weight");
  const Shape shape = embedding == checkpoint.tensors.end() ? Shape() : embedding->second.shape;
  const bool large = shape == Shape{6144, 32, 1, 2, 2};
  if (!large && shape != Shape{3072, 16, 1, 2, 2}) return Json::parse("null", checkpoint.name);
  const char* sizes = large ? R"("num_layers": 48, "hidden_size": 6144, "ffn_hidden_size": 16384,
                                 "num_attention_heads": 48, "in_channels": 32, "half_channel_vae": true,
                                 "x_rescale_factor": 0.1, "gated_linear_unit": true)"
                            : R"("num_layers": 34, "hidden_size": 3072, "ffn_hidden_size": 12288,
                                 "num_attention_heads": 24, "in_channels": 16)";
  const int large_steps = distilled ? 16 : 32;
  return Json::parse(
      concat(R"({"model_config": {)", sizes, R"(}, "runtime_config": {"cfg_number": )", distilled ? 1 : 3,
             R"(, "num_steps": )", large ? large_steps : 64, R"(, "video_size_w": )", large ? 1280 : 720,
             R"(}, "engine_config": {"distill": )", distilled ? "true" : "false", "}}"),
      checkpoint.name);
}

TransformerConfig TransformerConfig::read(const Json& whole) {
  const Json config = whole["model_config"];
  const int64_t width = config["hidden_size"].dimension();
  const int64_t copies = config["half_channel_vae"].boolean_or(false) ? 2 : 1;
  const int64_t in_channels = config["in_channels"].dimension();
  const TransformerConfig result{
      .layers = config["num_layers"].dimension(),
      .heads = config["num_attention_heads"].dimension(),
      .kv_heads = config["num_query_groups"].dimension_or(8),
      .head_dim = config["kv_channels"].dimension_or(128),
      .hidden = config["ffn_hidden_size"].dimension(),
      .patch = config["patch_size"] ? config["patch_size"].integer(1, 8) : 2,
      .channels = in_channels / copies,
      .channel_copies = copies,
      .condition_width = share_of(width, config["cond_hidden_ratio"], 0.25),
      .text_width = config["caption_channels"].dimension_or(4096),
      .context_width = share_of(width, config["xattn_cond_hidden_ratio"], 1),
      .text_length = config["caption_max_length"] ? config["caption_max_length"].integer(3, 1 << 14) : 800,
      .input_scale = static_cast<float>(config["x_rescale_factor"].number_or(1)),
      .eps = static_cast<float>(config["layernorm_epsilon"].number_or(1e-6)),
      .gains_less_one = config["apply_layernorm_1p"].boolean_or(true),
      .swiglu = config["gated_linear_unit"].boolean_or(false),
      .time_type = type_named(config["params_dtype"].string_or("torch.bfloat16"))};
  require_size(config["t_patch_size"], 1);
  require_size(config["out_channels"], in_channels);
  if (config["cond_gating_ratio"].number_or(1) != 1) config["cond_gating_ratio"].refuse("must be 1");
  if (result.width() != width) config["hidden_size"].refuse("must be num_attention_heads times kv_channels");
  if (result.heads % result.kv_heads != 0) config["num_query_groups"].refuse("must divide num_attention_heads");
  if (result.head_dim % 8 != 0) config["kv_channels"].refuse("must be a multiple of 8");
  if (in_channels % copies != 0) config["in_channels"].refuse("must be even with half_channel_vae");
  if (!std::isnormal(result.input_scale)) config["x_rescale_factor"].refuse("can't be divided by");
  return result;
}

VaeConfig VaeConfig::read(const Json& config) {
  require_class(config, "ViTVAE");
  config["model_type"].require("vit");
  const Json own = config["ddconfig"];
  if (!own) own.refuse("is missing. This is not MAGI-1's VAE");
  own["use_rope"].require(false);
  own["norm_code"].require(false);
  own["with_cls_token"].require(true);
  require_size(own["in_chans"], 3);
  require_size(own["patch_size"], 8);
  require_size(own["patch_length"], 4);
  const int64_t width = own["embed_dim"].dimension_or(768);
  const int64_t side = own["video_size"].dimension_or(256) / 8;
  VaeConfig result{.patch = {4, 8, 8},
                   .grid = {own["video_length"].dimension_or(16) / 4, side, side},
                   .channels = own["z_chans"].dimension_or(4),
                   .width = width,
                   .heads = own["num_heads"].dimension_or(12),
                   .hidden = share_of(width, own["mlp_ratio"], 4),
                   .layers = own["depth"].dimension_or(12),
                   .has_variance = own["double_z"].boolean_or(true),
                   .qkv_bias = own["qkv_bias"].boolean_or(false),
                   .norm_in_attention = own["ln_in_attn"].boolean_or(false),
                   .final_projection = own["use_final_proj"].boolean_or(false)};
  const int64_t pixels = element_count(result.patch);
  result.pixel_channels = result.final_projection ? 4 : width / pixels;
  if (!result.final_projection && width % pixels != 0)
    own["embed_dim"].refuse(concat("must be a multiple of ", pixels));
  if (width % result.heads != 0) own["num_heads"].refuse("must divide embed_dim");
  if (element_count(result.grid) == 0) own.refuse("has a video_size or a video_length of less than a patch");
  return result;
}

}  // namespace mutoscope::magi
