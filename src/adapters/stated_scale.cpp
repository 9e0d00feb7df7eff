#include "adapters/stated_scale.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <filesystem>

#include "core/text.h"
#include "mutoscope/error.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

// The header's entries in which diffusers and finetrainers keep a PEFT config.
constexpr std::array kConfigKeys{"lora_adapter_metadata", "lora_config"};
constexpr std::array kAlphaKeys{"lora_alpha", "network_alpha", "alpha"};
constexpr const char* kRankStabilizedKey = "use_rslora";
// diffusers puts one of these before each key of a config.
constexpr std::array kSections{"",      "transformer.",  "transformer_2.",  "transformer_ref.", "connectors.",
                               "unet.", "text_encoder.", "text_encoder_2.", "text_encoder_3."};

// In lower case, and empty for an entry that is absent or holds Python's or JSON's word for that.
std::string entry_of(const Metadata& metadata, const std::string& key) {
  const auto found = metadata.find(key);
  std::string text = found == metadata.end() ? "" : ascii_lowercase(found->second);
  std::erase_if(text, [](char c) { return c == ' ' || c == '"'; });
  return text == "none" || text == "null" ? "" : text;
}

// The names by which a config's patterns may know a layer.
std::vector<std::string> paths_of(const KeyStyle& layer) {
  std::vector<std::string> paths{layer.path};
  if (!is_a_transformer(layer.network)) paths.push_back(layer.path.substr(layer.path.find('.') + 1));
  if (layer.spelled != layer.prefix + layer.path) paths.push_back(layer.spelled);
  return paths;
}

}  // namespace

StatedScale::StatedScale(AdapterFile& adapter, std::stop_token stop) try : adapter_(adapter), stop_(std::move(stop)) {
  const fs::path weights = adapter.source.name();
  const fs::path beside = fs::path(weights).replace_filename(kPeftConfig);
  std::error_code error;
  if ((weights.filename() == kPeftWeights || weights.filename() == kOldPeftWeights) &&
      fs::exists(fs::symlink_status(beside, error))) {
    adapter.is_peft_folder = true;
    adapter.files.push_back(beside);
    const File file = File::open(beside);
    file.refuse_failed_download();
    add_configs(file.contents(), file.name());
  }
  for (const char* key : kConfigKeys) {
    if (entry_of(adapter.metadata, key).empty()) continue;
    try {
      add_configs(adapter.metadata.at(key), concat(weights.string(), ", ", key));
    } catch (const InputError& broken) {
      header_fault_ = concat(adapter.name, ": has a broken config: ", broken.what());
      break;
    }
  }
} catch (const InputError& error) {
  throw InputError(concat(adapter.name, ": has a broken ", kPeftConfig, ": ", error.what()));
}

double StatedScale::of(const KeyStyle& layer, int64_t rank) const {
  for (const PeftConfig* config : configs_of(layer)) {
    if (const std::optional<double> scale = config->scale(paths_of(layer), rank, stop_)) return *scale;
  }
  if (!header_fault_.empty()) throw InputError(header_fault_);
  const double alpha = header_alpha().value_or(0);
  if (alpha == 0) return 1;
  const std::string stabilized = entry_of(adapter_.metadata, kRankStabilizedKey);
  return alpha / (stabilized == "true" || stabilized == "1" ? std::sqrt(rank) : static_cast<double>(rank));
}

bool StatedScale::fan_in_fan_out(const KeyStyle& layer) const {
  const std::vector<const PeftConfig*> configs = configs_of(layer);
  return !configs.empty() && configs[0]->fan_in_fan_out();
}

void StatedScale::add_configs(std::string_view json, const std::string& source) {
  Sections sections;
  for (const char* section : kSections) {
    if (std::optional<PeftConfig> config = PeftConfig::read(json, source, section))
      sections.emplace(section, std::move(*config));
  }
  sources_.push_back(std::move(sections));
}

// One from each source that has any for this layer's network.
std::vector<const PeftConfig*> StatedScale::configs_of(const KeyStyle& layer) const {
  std::vector<std::string> wanted{layer.spelled.substr(0, layer.spelled.find('.') + 1)};
  if (wanted[0].empty()) wanted.clear();
  if (layer.network == NetworkKind::text_encoder) {
    wanted.insert(wanted.end(), {"text_encoder.", ""});
  } else {
    wanted.insert(wanted.end(), {"transformer.", "unet.", ""});
  }
  std::vector<const PeftConfig*> configs;
  for (const Sections& sections : sources_) {
    const auto section = std::ranges::find_if(wanted, [&](const std::string& name) { return sections.contains(name); });
    if (section != wanted.end()) configs.push_back(&sections.at(*section));
  }
  return configs;
}

std::optional<double> StatedScale::header_alpha() const {
  for (const char* key : kAlphaKeys) {
    const std::string text = entry_of(adapter_.metadata, key);
    if (text.empty()) continue;
    double alpha = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), alpha);
    if (error == std::errc() && end == text.data() + text.size() && std::isfinite(alpha)) return alpha;
    adapter_.source.refuse(concat("has ", quote(adapter_.metadata.at(key)), " for ", key,
                                  " in its header, which is not a finite number, so its scale is unknown"));
  }
  return std::nullopt;
}

bool states_a_scale(std::string_view metadata_key) {
  return std::ranges::count(kConfigKeys, metadata_key) + std::ranges::count(kAlphaKeys, metadata_key) > 0 ||
         metadata_key == kRankStabilizedKey;
}

}  // namespace mutoscope
