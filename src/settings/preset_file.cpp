#include "settings/preset_file.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/text.h"
#include "formats/json.h"
#include "platform/machine.h"
#include "settings/checks.h"
#include "settings/job_form.h"
#include "settings/record.h"

namespace mutoscope {
namespace {

// The text is shown in terminals, where someone else's control characters could do harm.
std::string printable_text_in(const Json& value, std::string fallback) {
  std::string text = value.string_or(std::move(fallback));
  if (std::ranges::any_of(text, [](unsigned char c) { return (c < ' ' && c != '\n') || c == '\x7f'; }))
    value.refuse("has a control character. Remove it");
  return text;
}

void describe_preset(const Json& json, Preset& preset) {
  preset.title = printable_text_in(json["title"], "");
  preset.notes = printable_text_in(json["notes"], "");
  preset.licence = printable_text_in(json["licence"], preset.licence);
  if (json["templates"]) {
    for (const Json& item : json["templates"].items()) preset.templates.push_back(printable_text_in(item, ""));
  }
  if (json["needs"]) {
    preset.needs.clear();
    for (const Json& item : json["needs"].items()) {
      const std::vector<std::string> names = alternatives_in(preset.needs.emplace_back(item.string()));
      const auto is_an_input = [](const std::string& name) {
        return find_setting(name) != nullptr && setting_named(name).is_uploaded();
      };
      if (names.empty() || !std::ranges::all_of(names, is_an_input))
        item.refuse("must name an input, such as init_image");
    }
  }
  const auto bytes = [&json](const char* key) { return json[key] ? json[key].integer(0, int64_t{1} << 50) : 0; };
  preset.download_bytes = bytes("download_bytes");
  preset.memory_bytes = bytes("memory_bytes");
  preset.least_memory_bytes = bytes("least_memory_bytes");
}

// A network that is not beside the preset keeps its name, which may be on Hugging Face or in the models folder.
void start_from(const std::filesystem::path& folder, std::string& path, bool is_a_network) {
  if (path.starts_with("~/")) path = environment_variable("HOME") + path.substr(1);
  if (path.empty() || folder.empty()) return;
  std::error_code error;
  if (!is_a_network || path.starts_with('.') || std::filesystem::exists(folder / path, error)) path = folder / path;
}

template <typename Owner>
void start_rows_from(const std::filesystem::path& folder, std::span<const Row<Owner>> rows, Owner& owner) {
  for (const Row<Owner>& row : rows) {
    if (!row.names_a_file() || row.paths(owner) == row.paths(Owner())) continue;
    row.change_paths(owner, [&](std::string path) {
      start_from(folder, path, row.type == SettingType::model_file);
      return path;
    });
  }
}

// A null in `form` takes that setting out of the base.
Setup setup_in(nlohmann::ordered_json form, const Setup& base, const std::filesystem::path& folder) {
  for (const char* key : kDescribingKeys) form.erase(key);
  if (form.contains(kRecordVersionKey)) form = form_of_record(form);
  nlohmann::ordered_json inherited = form_of(base);
  for (const auto& [key, value] : form.items()) {
    if (value.is_null()) inherited.erase(key);
  }
  Changes changes = read_form(form);
  for (const char* name : {"output", "overwrite", "resume"}) {
    if (changes.names.contains(name))
      throw InputError(concat("a preset can't set ", name, ", since its user chooses what is written. Remove it"));
  }
  auto& [options, request] = changes.values;
  checked(request);
  start_rows_from(folder, all_options(), options);
  start_rows_from(folder, all_settings(), request);
  for (Lora& lora : request.loras) start_from(folder, lora.path, true);
  return changed(read_form(inherited).values, changes);
}

Json parsed_preset(std::string_view text, const std::string& source) {
  if (text.size() > kLongestPreset) throw InputError(source + ": is over 1 MiB, which is too large for a preset");
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    throw InputError(source + ": is UTF-16 text. Save it as UTF-8");
  try {
    return Json::parse(text, source);
  } catch (const InputError& error) {
    const std::string cause = error.what();
    throw InputError(cause.substr(0, cause.rfind(". Repair")) +
                     ". JSON has double quotes, no comments, and no comma before a closing bracket");
  }
}

}  // namespace

Preset read_preset(std::string_view text, const std::string& name, const std::string& path,
                   const BaseFinder& find_base) {
  const std::string& source = path.empty() ? name : path;
  const Json json = parsed_preset(text, source);
  if (!json.is_object()) json.refuse(R"(must be an object, such as {"steps": 20})");
  if (json["nodes"] && json["links"])
    throw InputError(source + ": is a workflow of ComfyUI, and not a preset. See `mutoscope presets` for one like it");
  const std::filesystem::path folder = path.empty() ? "" : std::filesystem::absolute(path).parent_path();
  Preset base;
  if (json["base"]) {
    std::string base_name = json["base"].string();
    if (!find_base) json["base"].refuse("can't be used here. Write out all of the settings");
    if (names_a_preset_file(base_name)) start_from(folder, base_name, false);
    base = find_base(base_name);
  }
  Preset preset{.name = name, .licence = base.licence, .needs = base.needs, .path = path};
  describe_preset(json, preset);
  try {
    preset.setup = setup_in(nlohmann::ordered_json::parse(text), base.setup, folder);
  } catch (const InputError& error) {
    throw InputError(concat(source, ": ", error.what()));
  }
  return preset;
}

bool names_a_preset_file(std::string_view name_or_file) {
  return name_or_file.find('/') != std::string_view::npos || name_or_file.ends_with(".json");
}

std::vector<std::string> alternatives_in(const std::string& need) {
  std::vector<std::string> names;
  std::istringstream text(need);
  for (std::string name; std::getline(text, name, '|');) names.push_back(name);
  return names;
}

}  // namespace mutoscope
