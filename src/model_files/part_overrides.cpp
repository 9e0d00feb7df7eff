#include "model_files/part_overrides.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "core/text.h"
#include "model_files/demo.h"
#include "mutoscope/error.h"
#include "settings/part_fields.h"
#include "text/tokenizer.h"

namespace mutoscope::parts {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHighNoiseFlag = "--high-noise-diffusion-model";

struct Slot {
  std::string Options::* path;
  std::string_view flag;
  std::string_view needs;
};

constexpr auto kSlots = std::to_array<Slot>({
    {&Options::diffusion_model, "--diffusion-model", "a transformer of Wan or LTX-2.3"},
    {&Options::high_noise_diffusion_model, kHighNoiseFlag, "a transformer of Wan 2.2 A14B"},
    {&Options::vae, "--vae", "the video VAE of Wan or LTX-2.3"},
    {&Options::audio_vae, "--audio-vae", "LTX-2.3's audio VAE and vocoder"},
    {&Options::t5xxl, "--t5xxl", "umT5 for Wan, or T5 for MAGI-1"},
    {&Options::llm, "--llm", "Gemma 3"},
    {&Options::clip_vision, "--clip_vision", "the image encoder of CLIP ViT-H"},
    {&Options::embeddings_connectors, "--embeddings-connectors", "LTX-2.3's text projection or connectors"},
});

bool is_file(const std::string& path) {
  std::error_code error;
  return fs::exists(path, error) && !fs::is_directory(path, error);
}

bool is_diffusers_folder(const std::string& path) { return !path.empty() && Folder(path).has("model_index.json"); }

std::string subfolder_of(const std::string& model, std::string_view part) {
  const Folder folder(model);
  const std::string name = subfolder_for(part, folder.has_folder("transformer_2"));
  if (!folder.has_folder(name))
    throw InputError(concat(model, ": is a diffusers model with no ", quote(name), ". Name one that has that part"));
  return (folder / name).path();
}

// The first of its files whose name has these letters.
std::string file_named(const Folder& folder, std::string_view letters) {
  for (const std::string& name : folder.list()) {
    const bool is_weights = name.ends_with(".pth") || name.ends_with(".safetensors");
    if (is_weights && ascii_lowercase(name).find(letters) != std::string::npos) return (folder / name).path();
  }
  return "";
}

// One without sections is the transformer's.
ConfigSource read_config(const std::string& path) {
  ConfigSource statement = ConfigSource::read(File::open(path), ConfigSource::Trust::must_fit);
  const auto has_section = [&](const char* part) { return statement.section(part).has_value(); };
  constexpr std::array kSections{"connectors",   "vae",           "audio_vae", "vocoder",
                                 "text_encoder", "image_encoder", "scheduler"};
  if (std::ranges::none_of(kSections, has_section)) statement.config = Config{{"transformer", statement.config}};
  return statement;
}

void add(PartOverrides& given, const Contents& contents, const Component& component, bool replaces) {
  const std::string part(component.format->part);
  if (!replaces && given.components.contains(part)) return;
  given.components.insert_or_assign(part, component);
  if (part == "text_encoder" && Tokenizer::is_in(contents.whole)) given.tokenizer = contents.whole;
}

void add_slot(PartOverrides& given, const Slot& slot, const std::string& path) {
  const Contents contents = Contents::read(path);
  bool is_filled = false;
  for (const Component& component : contents.components) {
    if (slot.flag == kHighNoiseFlag && component.format == &wan_transformer()) {
      given.components.emplace("high_noise", component);
      is_filled = true;
    } else if (slot.flag == component.format->flag) {
      add(given, contents, component, true);
      is_filled = true;
    } else if (component.format->flag == "--embeddings-connectors" &&
               (slot.flag == "--diffusion-model" || slot.flag == "--llm")) {
      add(given, contents, component, false);  // they are trained with the transformer, and packed with either
    } else if (slot.flag == "--diffusion-model" && component.format->part != "text_encoder") {
      given.spares.emplace(component.format->part, component);
    }
  }
  if (!is_filled) contents.refuse(concat(slot.flag, " needs ", slot.needs));
}

}  // namespace

PartOverrides PartOverrides::read(const Options& options) {
  PartOverrides given;
  if (!options.config.empty()) given.config = read_config(options.config);
  for (const Slot& slot : kSlots) {
    const std::string& path = options.*slot.path;
    if (slot.path == &Options::audio_vae && is_diffusers_folder(path)) {
      for (const char* part : {"audio_vae", "vocoder"}) add_slot(given, slot, subfolder_of(path, part));
    } else if (!path.empty()) {
      add_slot(given, slot, path);
    }
  }
  if (built_in_model(options.model) || !is_file(options.model)) return given;
  const Contents contents = Contents::read(options.model);
  if (contents.components.empty() || contents.components[0].format->part != "transformer")
    contents.refuse("-m needs a model's folder, or a file with a transformer of Wan or LTX-2.3");
  for (const Component& component : contents.components) add(given, contents, component, false);
  return given;
}

const Component* PartOverrides::find(const std::string& part) const {
  const auto found = components.find(part);
  return found == components.end() ? nullptr : &found->second;
}

std::optional<ConfigSource> PartOverrides::config_of(std::string_view part) const {
  return config ? config->section(part) : std::nullopt;
}

Options with_subfolders(Options options) {
  for (const auto& [field, key, part] : kPartFields) {
    std::string& path = options.*field;
    if (part == "config" || part == "audio_vae" || !is_diffusers_folder(path)) continue;
    if (const Folder tokenizer = Folder(path) / "tokenizer";
        part == "text_encoder" && options.tokenizer.empty() && Tokenizer::is_in(tokenizer))
      options.tokenizer = tokenizer.path();
    path = subfolder_of(path, part);
  }
  return options;
}

bool is_makers_folder(const std::string& path) {
  const Folder folder(path);
  if (built_in_model(path) || folder.has("model_index.json")) return false;
  if (folder.has_folder("low_noise_model")) return true;
  if (!folder.has("config.json")) return false;
  const Json config = Json::parse(folder.open("config.json"));
  return config.is_object() && config["dim"];
}

Options with_makers_files(Options options) {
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

std::string needed(std::string_view part, std::string_view family) {
  if (part == "text_encoder")
    return family == "Wan" ? "text encoder. Give umT5 with --t5xxl" : "text encoder. Give Gemma 3 with --llm";
  if (part == "connectors") return "text projection, or no connectors. Give them with --embeddings-connectors";
  if (part == "vae") return "VAE. Give it with --vae";
  if (part == "audio_vae") return "audio VAE. Give it with --audio-vae";
  if (part == "vocoder") return "vocoder. Give --audio-vae a file with both the audio VAE and the vocoder";
  if (part == "image_encoder") return "image encoder. Give CLIP with --clip_vision";
  return "transformer. Give it with --diffusion-model, or a whole model with -m";
}

}  // namespace mutoscope::parts
