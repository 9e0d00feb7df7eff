#include "families/ltx2/diffusion_format.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "core/text.h"
#include "families/ltx2/formats.h"
#include "families/ltx2/networks/diffusion_config.h"
#include "mutoscope/error.h"

namespace mutoscope::ltx2 {
namespace {

constexpr const char* kEncoderPadding = "encoder_spatial_padding_mode";

// Upstream stacks the queries', the keys' and the values' projections.
void split_fused_projections(Checkpoint& weights) {
  constexpr std::string_view kFused = ".attn.qkv.";
  for (const auto& [name, tensor] : std::exchange(weights.tensors, {})) {
    const size_t at = name.find(kFused);
    if (at == std::string::npos || tensor.shape.empty() || tensor.shape[0] % 3 != 0) {
      parts::add_tensor(weights, name, tensor);
      continue;
    }
    const int64_t rows = tensor.shape[0] / 3;
    for (int64_t i = 0; const char* layer : {"to_q", "to_k", "to_v"}) {
      parts::add_tensor(weights, concat(name.substr(0, at), ".attn.", layer, ".", name.substr(at + kFused.size())),
                        tensor.slice({i++ * rows, rows}));
    }
  }
}

void rename_diffusion_decoder(Checkpoint& weights) {
  // The statistics and the encoder are spelled as in the convolutional VAE's file.
  if (parts::has(weights, "per_channel_statistics")) vae_format().rename(weights);
  parts::rename(weights, {{"t_embedder.mlp.0", "t_embedder.timestep_embedder.linear_1"},
                          {"t_embedder.mlp.2", "t_embedder.timestep_embedder.linear_2"},
                          {"attn.proj", "attn.to_out.0"},
                          {"q_norm", "norm_q"},
                          {"k_norm", "norm_k"}});
  split_fused_projections(weights);
}

// Only what the shapes don't tell is taken from upstream's config. Of a convolutional VAE's, only the encoder counts.
parts::Config translate_diffusion_decoder(const parts::Config& given) {
  if (given.value("_class_name", "") == kDiffusionDecoderClass) return given;
  parts::Config config = parts::Config::object();
  parts::copy_as(given,
                 {{"latent_channels", "latent_channels"},
                  {kEncoderPadding, kEncoderPadding},
                  {"model_output_type", "decoder_model_output_type"}},
                 config);
  parts::copy_as(given.value("encoder", parts::Config::object()), {{"spatial_padding_mode", kEncoderPadding}}, config);
  const parts::Config decoder = given.value("decoder", given);
  parts::copy_as(decoder,
                 {{"stage5_kernel", "decoder_stage5_kernel"},
                  {"timestep_scale_multiplier", "decoder_timestep_scale_multiplier"},
                  {"default_num_inference_steps", "decoder_num_inference_steps"}},
                 config);
  for (const parts::Config& upsampler : decoder.value("upsamples", parts::Config::array()))
    config["decoder_upsample_strides"].push_back(upsampler.at(0));
  // Upstream lists a kernel for the last stage too, and does not use it.
  if (decoder.contains("stage_kernels")) {
    for (size_t stage = 0; stage + 1 < DiffusionDecoderConfig::kStages; ++stage)
      config["decoder_stage_kernels"].push_back(decoder.at("stage_kernels").at(stage));
  }
  return config;
}

parts::Config measure_diffusion_decoder(const Checkpoint& weights, const parts::Config& /*stated*/) {
  const auto pixels = static_cast<double>(parts::length_of(weights, "decoder.conv_out.weight", 0));
  parts::Config config{{"_class_name", kDiffusionDecoderClass},
                       {"latent_channels", parts::length_of(weights, "decoder.conv_in.weight", 1)},
                       {"patch_size", std::llround(std::sqrt(pixels / 3))},
                       {"decoder_head_dim", parts::length_of(weights, "decoder.diff_blocks.0.attn.norm_q.weight", 0)},
                       {"decoder_t_emb_dim", parts::length_of(weights, "decoder.shared_adaln.proj.weight", 1)}};
  for (size_t stage = 0; stage < DiffusionDecoderConfig::kStages; ++stage) {
    const std::string blocks =
        stage + 1 < DiffusionDecoderConfig::kStages ? concat("decoder.det_stages.", stage) : "decoder.diff_blocks";
    config["decoder_stage_channels"].push_back(parts::length_of(weights, blocks + ".0.norm1.weight", 0));
    config["decoder_stage_depths"].push_back(parts::count_of(weights, blocks));
  }
  if (parts::has(weights, "encoder")) measure_vae_encoder(weights, config);
  return config;
}

std::string diffusion_decoder_title(const Checkpoint& weights) {
  return parts::has(weights, "encoder") ? "LTX-2.5's video VAE with the diffusion decoder"
                                        : "LTX-2.5's diffusion decoder";
}

std::string diffusion_decoder_sizes(const Checkpoint& weights) {
  return concat(parts::length_of(weights, "decoder.conv_in.weight", 1), " latent channels");
}

// A job that encodes nothing needs no such VAE, so a missing one is no error here.
std::optional<parts::Component> vae_with_encoder_in(const Folder& folder, Families families) try {
  for (parts::Component& component : parts::Contents::read(folder, families).components) {
    if (component.format == &vae_format() && parts::has(component.weights, "encoder")) return std::move(component);
  }
  return std::nullopt;
} catch (const InputError&) {
  return std::nullopt;
}

}  // namespace

const parts::NetworkFormat& diffusion_decoder_format() {
  static const parts::NetworkFormat format{.part = "vae",
                                           .flag = "--vae",
                                           .signature_tensors = {"decoder.conv_in_x_t.weight"},
                                           .title = diffusion_decoder_title,
                                           .sizes = diffusion_decoder_sizes,
                                           .rename = rename_diffusion_decoder,
                                           .translate = translate_diffusion_decoder,
                                           .measure = measure_diffusion_decoder};
  return format;
}

void lend_encoder(Assembly& assembly) {
  const parts::Component* given = assembly.given.find("vae");
  if (given == nullptr || given->format != &diffusion_decoder_format() || parts::has(given->weights, "encoder")) return;
  std::optional<parts::Component> vae = vae_with_encoder_in(assembly.own.folder / "vae", assembly.model.families());
  if (!vae && given->beside) {
    const std::filesystem::path own_folder = std::filesystem::absolute(given->beside->source).parent_path();
    vae = vae_with_encoder_in(Folder(own_folder.lexically_normal().parent_path() / "vae"), assembly.model.families());
  }
  if (!vae) return;

  parts::Component whole = *given;
  std::erase_if(vae->weights.tensors, [](const auto& tensor) { return !tensor.first.starts_with("encoder."); });
  whole.weights.tensors.merge(vae->weights.tensors);
  whole.weights.files.merge(vae->weights.files);
  std::ranges::copy(vae->weights.sources, std::back_inserter(whole.weights.sources));
  whole.weights.is_plain &= vae->weights.is_plain;
  if (whole.beside && vae->beside)
    parts::copy_as(vae->beside->config, {{kEncoderPadding, kEncoderPadding}}, whole.beside->config);
  assembly.install("vae", whole);
}

}  // namespace mutoscope::ltx2
