#include "preset_shelf.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"
#include "fields.h"
#include "formats/paths.h"
#include "job_limits.h"
#include "log.h"
#include "model_files/model_folder.h"
#include "model_names.h"
#include "posted_settings.h"
#include "settings/checks.h"
#include "settings/json_settings.h"
#include "settings/preset_file.h"

namespace mutoscope::server {
namespace {

constexpr size_t kLongestPresetName = 100;
constexpr size_t kMostSavedPresets = 1000;

// A name becomes a file's name, so it must be a plain one.
bool is_a_preset_name(const std::string& name) {
  const auto is_odd = [](unsigned char c) { return c < ' ' || c == '\x7f' || c == '/' || c == '\\'; };
  return !name.empty() && name.size() <= kLongestPresetName && !name.starts_with('.') && is_utf8(name) &&
         std::ranges::none_of(name, is_odd);
}

// An operator's preset that names no model has only settings, which any model may take.
bool suits(const Preset& preset, const Config& config) {
  const auto& [options, request] = preset.setup;
  const bool names_a_model =
      preset.path.empty() || options.model != Options().model || !options.diffusion_model.empty();
  if (names_a_model && !has_served_transformers(config, options)) return false;
  if ((names_a_model || !request.upsampler.empty()) && !is_served(config, "upsampler", request.upsampler)) return false;
  return std::ranges::all_of(all_settings(), [&](const Setting& setting) {
    const bool is_an_input = setting.names_a_file() && setting.type != SettingType::model_file;
    return !is_set(setting, request) || (!is_an_input && config.launch.model->family().takes(setting));
  });
}

ordered_json postable_form_of(const Request& request) {
  const ordered_json all = form_of({{}, request});
  ordered_json form = ordered_json::object();
  for (const auto& [name, value] : all.items()) {
    if (postable_setting(name) != nullptr) form[name] = value;
  }
  if (!request.loras.empty()) form["loras"] = written_loras(by_name(request.loras));
  return form;
}

}  // namespace

std::vector<Preset> PresetShelf::provided(const AdapterList& list) const {
  std::vector<Preset> suitable;
  for (Preset& preset : presets()) {
    if (!suits(preset, config_)) continue;
    try {
      for (Lora& lora : preset.setup.request.loras) lora = list.listed_like(std::move(lora));
    } catch (const InputError&) {
      continue;  // The server lacks one of its LoRAs, and downloads nothing for a client.
    }
    suitable.push_back(std::move(preset));
  }
  return suitable;
}

std::string PresetShelf::path_of(const std::string& name) const {
  return concat(store_.presets_folder(), "/", name, ".json");
}

std::vector<std::string> PresetShelf::saved_names() const {
  std::vector<std::string> names;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(store_.presets_folder(), error)) {
    const std::filesystem::path& file = entry.path();
    if (file.extension() == ".json" && is_a_preset_name(file.stem())) names.push_back(file.stem());
  }
  std::ranges::sort(names);
  return names;
}

ordered_json PresetShelf::saved_entry(const std::string& name) const try {
  if (!is_a_preset_name(name) || !is_file(path_of(name))) return nullptr;
  const File file = File::open(path_of(name));
  const Preset preset = read_preset(file.contents(), name);
  if (!has_served_transformers(config_, preset.setup.options)) return nullptr;
  // The file's own values are listed, since a Setup can't say that its seed is random.
  const ordered_json form = ordered_json::parse(file.contents());
  ordered_json settings = ordered_json::object();
  for (const auto& [field, value] : form.items()) {
    if (postable_setting(field) != nullptr || field == "loras") settings[field] = value;
  }
  return {{"name", name}, {"title", preset.title}, {"own", true}, {"settings", settings}};
} catch (const Error& error) {
  log_line("note: a saved preset is left out. ", error.what());
  return nullptr;
}

ordered_json PresetShelf::entries(const AdapterList& list) const {
  ordered_json all = ordered_json::array();
  for (const std::string& name : saved_names()) {
    if (ordered_json entry = saved_entry(name); !entry.is_null()) all.push_back(std::move(entry));
  }
  for (const Preset& preset : provided(list)) {
    if (!saved_entry(preset.name).is_null()) continue;
    all.push_back({{"name", preset.name},
                   {"title", preset.title},
                   {"own", false},
                   {"settings", postable_form_of(preset.setup.request)}});
  }
  return all;
}

Preset PresetShelf::find(const std::string& name, const AdapterList& list) const {
  if (const ordered_json entry = saved_entry(name); !entry.is_null())
    return {.name = name,
            .setup = changed({{}, default_job(config_, list)}, read_changes(entry["settings"], config_, list))};
  for (Preset& preset : provided(list)) {
    if (preset.name == name) return std::move(preset);
  }
  throw Refusal(400, "preset_not_found",
                concat("there is no preset ", quote(name), " for this model. GET /v1/presets lists them"), "preset");
}

ordered_json PresetShelf::save(const std::string& name, ordered_json values, double fps, const AdapterList& list) {
  if (!is_a_preset_name(name)) {
    refuse_field("name", concat("a preset's name has 1 to ", kLongestPresetName,
                                " bytes of UTF-8, with no slash and no dot at its start"));
  }
  ordered_json form = ordered_json::object();
  if (const ordered_json title = take_field(values, "title"); !title.is_null())
    form["title"] = string_in("title", title);
  form.update(served_transformers(config_));
  const std::optional<double> seconds = take_seconds(values);
  Changes changes = read_changes(values, config_, list);
  Request& request = changes.values.request;
  if (seconds) request.frames = frames_in_seconds(*seconds, request.fps.value_or(fps));
  check_limits(request, config_.limits);
  checked(request);
  form.update(postable_form_of(request));
  // These values equal the table's defaults, but may differ from the server's.
  for (const std::string& field : changes.names) {
    if (!form.contains(field) || field == "seed") form[field] = values[field];
  }
  const std::string text = form.dump(2) + "\n";
  read_preset(text, name);

  const std::scoped_lock lock(saving_);
  const bool is_new = saved_entry(name).is_null();
  const std::vector<Preset> others = provided(list);
  if (is_new && (is_file(path_of(name)) || std::ranges::count(others, name, &Preset::name) > 0)) {
    throw Refusal(409, "name_in_use",
                  concat("the name ", quote(name), " is that of the server's own preset, or of one for another ",
                         "model. Choose another"),
                  "name");
  }
  if (is_new && saved_names().size() >= kMostSavedPresets)
    throw Refusal(400, "limit_exceeded", concat("there are ", kMostSavedPresets, " presets already. Delete some"));
  store_.write_preset(name + ".json", text);
  return saved_entry(name);
}

void PresetShelf::remove(const std::string& name) {
  const std::scoped_lock lock(saving_);
  if (saved_entry(name).is_null())
    throw Refusal(404, "preset_not_found", concat("no preset ", quote(name), " has been saved here for this model"));
  std::filesystem::remove(path_of(name));
}

}  // namespace mutoscope::server
