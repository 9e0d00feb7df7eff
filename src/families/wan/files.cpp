#include "families/wan/files.h"

#include <nlohmann/json.hpp>
#include "core/text.h"
#include "families/wan/formats.h"
#include "model_files/demo.h"

namespace mutoscope::wan {
namespace {

using parts::Component;
using parts::Config;

constexpr int64_t kChannelsOf5B = 48;

bool is_upstream_folder(const std::string& path) {
  const Folder folder(path);
  if (is_built_in(path) || folder.has("model_index.json")) return false;
  if (folder.has_folder("low_noise_model")) return true;
  if (!folder.has("config.json")) return false;
  const Json config = Json::parse(folder.open("config.json"));
  return config.is_object() && config["dim"];
}

// The first of its files whose name has these letters.
std::string file_named(const Folder& folder, std::string_view letters) {
  for (const std::string& name : folder.list()) {
    const bool is_weights = name.ends_with(".pth") || name.ends_with(".safetensors");
    if (is_weights && ascii_lowercase(name).find(letters) != std::string::npos) return (folder / name).path();
  }
  return "";
}

// Names the folder's files for the parts that are not given.
Options with_upstream_files(Options options) {
  const Folder folder(options.model);
  const auto fill = [](std::string& option, const std::string& path) {
    if (option.empty()) option = path;
  };
  const bool has_experts = folder.has_folder("low_noise_model");
  fill(options.diffusion_model, has_experts ? (folder / "low_noise_model").path() : folder.path());
  if (has_experts) fill(options.high_noise_diffusion_model, (folder / "high_noise_model").path());
  fill(options.vae, file_named(folder, "vae"));
  fill(options.t5xxl, file_named(folder, "umt5"));
  fill(options.clip_vision, file_named(folder, "clip"));
  return options;
}

// Writes what model_index.json would say of the given transformers.
void complete_index(Assembly& assembly) {
  const bool has_main = assembly.given.find("transformer") != nullptr;
  ModelParts& own = assembly.own;
  const Json transformer = assembly.model.config(has_main ? assembly.main_transformer() : "transformer");
  const int64_t channels = transformer["out_channels"].dimension();
  const bool takes_an_image = transformer["in_channels"].dimension() > channels;

  const Folder place = own.is_loose ? own.folder : own.folder / "model_index.json";
  Config index =
      own.is_loose
          ? Config{{"_class_name", "WanPipeline"}}
          : parts::ConfigSource::read(own.folder.open("model_index.json"), parts::ConfigSource::Trust::always).config;
  if (assembly.is_resized) index["expand_timesteps"] = channels == kChannelsOf5B;
  if (assembly.given.find("high_noise") != nullptr) {
    index["transformer_2"] = Config::array({"diffusers", "WanTransformer3DModel"});
    if (assembly.is_resized || index["boundary_ratio"].is_null())
      index["boundary_ratio"] = takes_an_image ? 0.9 : 0.875;
  }
  own.index = json_of(index, place.path());
  if (!own.is_loose) return;
  // It has no shift, since upstream's depends on the video's size.
  own.scheduler = json_of(
      {{"_class_name", "UniPCMultistepScheduler"}, {"prediction_type", "flow_prediction"}, {"use_flow_sigmas", true}},
      place.path());
}

void check_vae(const Component& vae, const ModelFolder& model) {
  const int64_t wanted = model.config("transformer")["out_channels"].dimension_or(16);
  const int64_t channels = model.config("vae")["z_dim"].dimension();
  if (channels == wanted) return;
  const char* right = wanted == kChannelsOf5B ? "the Wan 2.2 VAE, which the 5B needs" : "the model's own";
  if (wanted == 16) right = "the Wan 2.1 VAE, which all of Wan but the 5B need, A14B too";
  throw InputError(concat(vae.weights.name, ": is ", vae.title(), ", with ", channels,
                          " latent channels, but the transformer has ", wanted, ". Give --vae ", right));
}

}  // namespace

std::vector<std::string> upstream_weights(const Folder& folder) {
  if (!is_upstream_folder(folder.path())) return {};
  const Options files = with_upstream_files({.model = folder.path()});
  std::vector paths{files.high_noise_diffusion_model, files.diffusion_model, files.vae, files.t5xxl, files.clip_vision};
  std::erase(paths, "");
  return paths;
}

std::optional<UpstreamModel> find_upstream_model(const Options& options, Families /*families*/) {
  if (!is_upstream_folder(options.model)) return std::nullopt;
  const Folder folder(options.model);
  return UpstreamModel{
      with_upstream_files(options), folder, {{"tokenizer", {folder / "google" / "umt5-xxl"}}}, options.config};
}

bool could_replace(const Component& given, const Folder& model) {
  const Json config = Json::parse((model / given.format->part).open("config.json"));
  const auto agrees = [&](const char* key, const char* tensor) {
    return parts::length_of(given.weights, tensor, 1) == config[key].dimension();
  };
  if (given.format == &vae_format()) return agrees("z_dim", "decoder.conv_in.weight");
  return agrees("text_dim", "condition_embedder.text_embedder.linear_1.weight") &&
         agrees("in_channels", "patch_embedding.weight");
}

void complete(Assembly& assembly) {
  const Component* vae = assembly.given.find("vae");
  if (assembly.given.find("transformer") != nullptr || assembly.given.find("high_noise") != nullptr) {
    complete_index(assembly);
  } else if (assembly.own.is_loose) {
    // There is only a VAE, and only the 5B has that one.
    const bool is_5b = parts::length_of(vae->weights, "decoder.conv_in.weight", 1) == kChannelsOf5B;
    assembly.own.index =
        json_of({{"_class_name", "WanPipeline"}, {"expand_timesteps", is_5b}}, assembly.own.folder.path());
  }
  if (vae != nullptr && assembly.model.has("transformer")) check_vae(*vae, assembly.model);
}

}  // namespace mutoscope::wan
