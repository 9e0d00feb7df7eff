#include "model_files/component.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <ranges>

#include "adapters/keys.h"
#include "core/text.h"
#include "formats/paths.h"
#include "model_files/markers.h"
#include "mutoscope/error.h"
#include "settings/message.h"

namespace mutoscope::parts {
namespace {

namespace fs = std::filesystem;

// The result has the prefix of each tensor whose name ends with `mark`.
std::vector<std::string> prefixes_of(const Checkpoint& whole, std::string_view mark) {
  std::vector<std::string> prefixes;
  for (const auto& [name, tensor] : whole.tensors) {
    if (!name.ends_with(mark)) continue;
    std::string prefix = name.substr(0, name.size() - mark.size());
    if (prefix.empty() || prefix.ends_with('.')) prefixes.push_back(std::move(prefix));
  }
  return prefixes;
}

std::optional<std::string> prefix_of(const Checkpoint& whole, const NetworkFormat& format) {
  if (format.is_in != nullptr && !format.is_in(whole)) return std::nullopt;
  std::vector<std::string> prefixes;
  for (const std::string& mark : format.signature_tensors)
    std::ranges::move(prefixes_of(whole, mark), std::back_inserter(prefixes));
  if (prefixes.size() > 1) {
    throw InputError(concat(whole.name, ": holds its ", format.part, " under two names, such as ",
                            quote(prefixes[1] + format.signature_tensors[0]), ". Use a file with one model in it"));
  }
  return prefixes.empty() ? std::nullopt : std::optional(prefixes[0]);
}

// The result is how many leading characters of `name` mark it as this network's, or -1 if the name does not match.
int64_t claim_on(std::string_view name, const NetworkFormat& format, const std::string& prefix) {
  if (!name.starts_with(prefix)) return -1;
  for (const std::string& start : format.starts) {
    if (name.substr(prefix.size()).starts_with(start)) return std::ssize(prefix) + std::ssize(start);
  }
  return format.starts.empty() ? std::ssize(prefix) : -1;
}

// The networks below are other things that people keep beside their models.
using Other = Family::OtherNetwork;

constexpr auto kOthers = std::to_array<Other>({
    {"layers.0.mlp.gate.weight", "a Qwen3-MoE language model", "--rewriter as its folder"},
    {"layers.0.self_attn.q_norm.weight", "a Qwen3 language model", "--rewriter as its folder"},
    {"blk.0.attn_q.weight", "a language model other than Gemma", ""},
    {"layers.0.self_attn.q_proj.weight", "a language model other than Gemma or Qwen3", ""},
    {"latents", "saved latents", "`mutoscope decode`"},
});

// A shard has a name such as model-00002-of-00007.safetensors.
bool is_one_shard(const Checkpoint& whole) {
  const std::string name = fs::path(whole.name).filename();
  return whole.files.contains(whole.name) && name.find("-of-00") != std::string::npos &&
         name.find("-of-00001") == std::string::npos;
}

Other other_in(const Checkpoint& whole, Families families) {
  if (is_one_shard(whole)) return {"", "one shard of several, which are named by their folder or their index", ""};
  std::vector others(kOthers.begin(), kOthers.end());
  for (const Family* family : families) std::ranges::copy(family->other_networks, std::back_inserter(others));
  for (const Other& other : others) {
    if (!prefixes_of(whole, other.signature_tensor).empty()) return other;
  }
  // Models have tensors called alpha too.
  const auto is_adapters = [](const std::string& name) { return parse_key(name) && !name.ends_with(".alpha"); };
  if (std::ranges::any_of(std::views::keys(whole.tensors), is_adapters)) return {"", "a LoRA", "--lora"};
  return {};
}

// The formats are sorted by part, since the first one that a file holds says what the file is.
std::vector<const NetworkFormat*> formats_of(Families families) {
  std::vector<const NetworkFormat*> formats;
  for (const Family* family : families) {
    for (const NetworkFormat* format : family->formats) {
      if (std::ranges::count(formats, format) == 0) formats.push_back(format);
    }
  }
  constexpr std::array kOrder{"transformer", "text_encoder", "connectors", "projection", "vae", "audio_vae", "vocoder"};
  std::ranges::stable_sort(formats, {},
                           [&](const NetworkFormat* format) { return std::ranges::find(kOrder, format->part); });
  return formats;
}

ConfigSource parsed(std::string_view text, const std::string& source, ConfigSource::Trust trust) {
  if (const Json checked = Json::parse(text, source); !checked.is_object()) checked.refuse("must hold an object");
  return {source, Config::parse(text), trust};
}

// Some single files have a config for each part.
std::optional<ConfigSource> in_metadata(const Component& component) {
  for (const auto& [path, metadata] : component.weights.files) {
    if (const char* key = component.format->config_key; key != nullptr && metadata.contains(key))
      return parsed(metadata.at(key), concat(path, ": its ", key), ConfigSource::Trust::always);
    const auto text = metadata.find("config");
    if (text == metadata.end() || !text->second.starts_with('{')) continue;
    const ConfigSource all = parsed(text->second, path + ": its config", ConfigSource::Trust::always);
    if (std::optional<ConfigSource> own = all.section(component.format->part)) return own;
  }
  return std::nullopt;
}

Config published(const Component& component) {
  return component.format->published == nullptr ? Config::object() : component.format->published(component.weights);
}

Config translated(const Component& component, const ConfigSource& statement) {
  return component.format->translate == nullptr ? statement.config : component.format->translate(statement.config);
}

// The result is a count of the sizes that agree, and the key of the first that differs, if any. Lists have too many
// spellings to be compared.
std::pair<int64_t, std::string> compare(const Config& stated, const Config& measured) {
  int64_t agreed = 0;
  for (const auto& [key, value] : measured.items()) {
    const auto other = stated.find(key);
    if (other == stated.end() || other->is_null() || value.is_structured()) continue;
    if (*other != value) return {agreed, key};
    ++agreed;
  }
  return {agreed, ""};
}

}  // namespace

ConfigSource ConfigSource::read(const File& file, Trust trust) {
  Json::parse(file);  // This parser gives the best message about a bad file.
  return parsed(file.contents(), file.name(), trust);
}

std::optional<ConfigSource> ConfigSource::section(std::string_view part) const {
  const auto found = config.find(part);
  if (found != config.end() && found->is_object()) return ConfigSource{source, *found, trust};
  // Upstream describes the connectors in the transformer's section.
  return part == "connectors" ? section("transformer") : std::nullopt;
}

bool Component::fits(const ConfigSource& statement) const try {
  const Config own = translated(*this, statement);
  Config stated = published(*this);
  stated.update(own);
  const auto [agreed, differing] = compare(own, format->measure(weights, stated));
  return agreed > 0 && differing.empty();
} catch (const InputError&) {
  return false;
} catch (const Config::exception&) {
  return false;
}

Json Component::config(const std::optional<ConfigSource>& of_model, const std::optional<ConfigSource>& given) const {
  std::string source = weights.name;
  try {
    Config stated = published(*this);
    std::vector<std::pair<std::string, Config>> binding;
    for (const std::optional<ConfigSource>& statement : {of_model, in_metadata(*this), beside, given}) {
      if (!statement || (statement->trust == ConfigSource::Trust::if_it_fits && !fits(*statement))) continue;
      source = statement->source;
      const Config own = translated(*this, *statement);
      stated.update(own);
      if (statement->trust == ConfigSource::Trust::must_fit) binding.emplace_back(source, own);
    }
    const Config measured = format->measure(weights, stated);
    for (const auto& [name, own] : binding) {
      const std::string key = compare(own, measured).second;
      if (key.empty()) continue;
      throw InputError(concat(name, ": has ", quote(own.at(key).dump()), " for ", key, ", but ", weights.name, ", ",
                              title(), ", has ", quote(measured.at(key).dump()), ". Use the config of that model"));
    }
    stated.update(measured);
    return Json::parse(stated.dump(), source);
  } catch (const Config::exception&) {
    throw InputError(concat(source, ": has a value of the wrong kind for ", title(), ". Use the published config"));
  }
}

Contents Contents::read(const std::string& path, Families families) {
  if (is_folder(path)) return read(Folder(path), families);
  const File file = File::open(path);
  const std::string name = fs::path(path).filename();
  const Folder folder(fs::path(path).has_parent_path() ? fs::path(path).parent_path() : ".");
  Contents contents = of(name.ends_with(".index.json") ? open_shards(folder, file) : open_checkpoint(file), families);
  if ((name.starts_with("diffusion_pytorch_model") || name.starts_with("model.")) && folder.has("config.json")) {
    for (Component& component : contents.components)
      component.beside = ConfigSource::read(folder.open("config.json"), ConfigSource::Trust::if_it_fits);
  }
  return contents;
}

Contents Contents::read(const Folder& folder, Families families) {
  Contents contents = of(open_checkpoint(folder), families);
  for (Component& component : contents.components) {
    if (folder.has("config.json"))
      component.beside = ConfigSource::read(folder.open("config.json"), ConfigSource::Trust::must_fit);
  }
  return contents;
}

Contents Contents::of(Checkpoint whole, Families families) {
  if (is_one_shard(whole)) return {std::move(whole), {}, families};
  whole = without_markers(std::move(whole));
  Checkpoint empty{whole.name, {}, whole.files, whole.is_plain, whole.sources};
  for (auto& [path, metadata] : empty.files)
    std::erase_if(metadata, [](const auto& entry) { return entry.first.starts_with("tokenizer."); });

  std::vector<Component> components;
  std::vector<std::string> prefixes;
  for (const NetworkFormat* format : formats_of(families)) {
    const std::optional<std::string> prefix = prefix_of(whole, *format);
    if (!prefix) continue;
    components.push_back({format, empty, std::nullopt});
    prefixes.push_back(*prefix);
  }
  for (const auto& [name, tensor] : whole.tensors) {
    if (name.ends_with("spiece_model") || components.empty()) continue;
    const auto claim = [&](size_t index) { return claim_on(name, *components[index].format, prefixes[index]); };
    const size_t owner = std::ranges::max(std::views::iota(size_t{0}, components.size()), {}, claim);
    if (claim(owner) >= 0) components[owner].weights.tensors.emplace(name.substr(prefixes[owner].size()), tensor);
  }
  for (Component& component : components) component.format->rename(component.weights);
  return {std::move(whole), std::move(components), families};
}

std::string Contents::title() const {
  if (!components.empty()) return components[0].title();
  const std::string_view known = other().title;
  return known.empty() ? "no part of " + titles_of(families, [](const Family&) { return true; }) : std::string(known);
}

Family::OtherNetwork Contents::other() const { return other_in(whole, families); }

std::string Contents::flag() const {
  return std::string(components.empty() ? other().flag : components[0].format->flag);
}

void Contents::refuse(const Message& needs) const {
  throw InputError(
      message(whole.name, ": is ", title(), flag().empty() ? "" : ", which goes to ", flag(), ". ", needs));
}

}  // namespace mutoscope::parts
