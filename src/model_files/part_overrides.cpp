#include "model_files/part_overrides.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>

#include "core/text.h"
#include "model_files/demo.h"
#include "mutoscope/error.h"
#include "text/tokenizer.h"

namespace mutoscope::parts {
namespace {

namespace fs = std::filesystem;

// A device or a pipe counts too, so that its reader can say what is wrong with it.
bool exists_as_no_folder(const std::string& path) {
  std::error_code error;
  return fs::exists(path, error) && !fs::is_directory(path, error);
}

bool is_diffusers_folder(const std::string& path) {
  return !path.empty() && Folder(path).has(index_name_in(Folder(path)));
}

std::string subfolder_of(const std::string& model, std::string_view part) {
  const Folder folder(model);
  const std::string name = subfolder_for(part, folder.has_folder("transformer_2"));
  if (!folder.has_folder(name))
    throw InputError(concat(model, ": is a diffusers model with no ", quote(name), ". Name one that has that part"));
  return (folder / name).path();
}

// A config without sections belongs to the transformer.
ConfigSource read_config(const std::string& path) {
  ConfigSource statement = ConfigSource::read(File::open(path), ConfigSource::Trust::must_fit);
  const auto has_section = [&](const char* part) { return statement.section(part).has_value(); };
  constexpr std::array kSections{"connectors",   "vae",           "audio_vae",     "vocoder",
                                 "text_encoder", "image_encoder", "duration_head", "scheduler"};
  if (std::ranges::none_of(kSections, has_section)) statement.config = Config{{"transformer", statement.config}};
  return statement;
}

void add(PartOverrides& given, const Contents& contents, const Component& component, bool replaces) {
  const std::string part(component.format->part);
  if (!replaces && given.components.contains(part)) return;
  given.components.insert_or_assign(part, component);
  if (part == "text_encoder" && Tokenizer::is_in(contents.whole)) given.tokenizer = contents.whole;
}

// The result is true if some family takes this format for this option. A second expert has the format of the first.
bool fits_option(const NetworkFormat& format, const Option& option, Families families) {
  const auto takes_it = [&](const Family* family) {
    return family->has(format) && family->part_for(option.name) != nullptr;
  };
  return option.part == "high_noise" ? format.part == "transformer" && std::ranges::any_of(families, takes_it)
                                     : format.flag == option.flag();
}

// The connectors and the projection are trained with the transformer, and packed with it or with the text encoder.
// A language model's file may also hold its vision tower.
bool comes_along(std::string_view part, const Option& option) {
  if (part == "connectors" || part == "projection") return option.part == "transformer" || option.name == "llm";
  return part == "image_encoder" && option.name == "llm";
}

void add_file(PartOverrides& given, const Option& option, const std::string& path, Families families) {
  const Contents contents = Contents::read(path, families);
  const bool is_the_transformer = option.part == "transformer";
  bool is_filled = false;
  for (const Component& component : contents.components) {
    const std::string_view part = component.format->part;
    if (fits_option(*component.format, option, families)) {
      if (option.part == "high_noise") {
        given.components.emplace("high_noise", component);
      } else {
        add(given, contents, component, true);
      }
      is_filled = true;
    } else if (comes_along(part, option)) {
      add(given, contents, component, false);
    } else if (is_the_transformer && part != "text_encoder") {
      given.spares.emplace(part, component);
    }
  }
  if (!is_filled) contents.refuse(concat(option.flag(), " needs ", what_goes_to(option.name, families)));
}

}  // namespace

PartOverrides PartOverrides::read(const Options& options, Families families) {
  PartOverrides given;
  if (!options.config.empty()) given.config = read_config(options.config);
  for (const Option& option : part_options()) {
    const std::string& path = option.path(options);
    const bool is_a_network = option.part != "config" && option.part != "tokenizer" && option.part != "special_tokens";
    if (path.empty() || !is_a_network) continue;
    if (option.part == "audio_vae" && is_diffusers_folder(path)) {
      add_file(given, option, subfolder_of(path, "audio_vae"), families);
      if (Folder(path).has_folder("vocoder")) add_file(given, option, subfolder_of(path, "vocoder"), families);
    } else {
      add_file(given, option, path, families);
    }
  }
  if (is_built_in(options.model) || !exists_as_no_folder(options.model)) return given;
  const Contents contents = Contents::read(options.model, families);
  if (contents.components.empty() || contents.components[0].format->part != "transformer")
    contents.refuse("-m needs a model's folder, or a file with " + what_goes_to("diffusion_model", families));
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
  for (const Option& option : part_options()) {
    const std::string_view part = option.part;
    std::string& path = option.path(options);
    if (part == "config" || part == "audio_vae" || !is_diffusers_folder(path)) continue;
    if (const Folder tokenizer = Folder(path) / "tokenizer";
        part == "text_encoder" && options.tokenizer.empty() && Tokenizer::is_in(tokenizer))
      options.tokenizer = tokenizer.path();
    path = subfolder_of(path, part);
  }
  return options;
}

std::string what_goes_to(std::string_view option, Families families) {
  const auto description_in = [option](const Family& family) {
    const Family::Part* part = family.part_for(option);
    return part == nullptr ? std::string_view() : part->description;
  };
  std::string text;
  std::set<std::string_view> told{""};
  for (const Family* family : families) {
    const std::string_view description = description_in(*family);
    if (!told.insert(description).second) continue;
    const auto takes_the_same = [&](const Family& other) { return description_in(other) == description; };
    text += concat(text.empty() ? "" : ", or ", description, " for ", titles_of(families, takes_the_same));
  }
  return text;
}

std::string subfolder_for(std::string_view part, bool has_two_experts) {
  if (part == "transformer" && has_two_experts) return "transformer_2";
  if (part == "high_noise") return "transformer";
  return std::string(part == "projection" ? "connectors" : part);
}

}  // namespace mutoscope::parts
