#include "settings/json_settings.h"

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <random>
#include <utility>
#include "core/text.h"
#include "hub/name.h"

namespace mutoscope {
namespace {

using nlohmann::ordered_json;

// The `written` overloads return null for a field that is not set.
template <typename Value>
ordered_json written(const std::optional<Value>& field) {
  return field ? ordered_json(*field) : ordered_json();
}
template <typename Value>
ordered_json written(const std::vector<Value>& field) {
  return field.empty() ? ordered_json() : ordered_json(field);
}
ordered_json written(const std::string& field) { return field.empty() ? ordered_json() : ordered_json(field); }
ordered_json written(bool field) { return field ? ordered_json(true) : ordered_json(); }
ordered_json written(uint64_t field) { return field; }
// Records list the LoRAs that were bound.
ordered_json written(const std::vector<Lora>& /*field*/) { return {}; }
ordered_json written(int field) { return field; }

ordered_json written(const std::vector<PromptChange>& field) {
  ordered_json list;
  for (const auto& [frame, prompt] : field) list.push_back({{"frame", frame}, {"prompt", prompt}});
  return list;
}

ordered_json written(const std::vector<Keyframe>& field) {
  ordered_json list;
  for (const auto& [frame, path, strength] : field)
    list.push_back({{"frame", frame}, {"path", path}, {"strength", strength}});
  return list;
}

// An HTTP form has only text, so text stands for the number, the boolean or the list that it spells.
ordered_json spelled_by(const ordered_json& value) {
  if (!value.is_string()) return value;
  constexpr int kDeepest = 4;
  const auto is_shallow = [](int depth, ordered_json::parse_event_t, ordered_json&) { return depth <= kDeepest; };
  return ordered_json::parse(value.get_ref<const std::string&>(), is_shallow, false);
}

// A client's arithmetic may turn 5 into 5.0. From 2^53 on, such a number may have lost digits.
ordered_json whole_if_it_is(const ordered_json& value) {
  if (!value.is_number_float()) return value;
  const auto number = value.get<double>();
  return number == std::trunc(number) && std::abs(number) < 0x1p53 ? ordered_json(std::llround(number)) : value;
}

void require(bool holds, std::string_view name, std::string_view kind) {
  if (!holds) throw InputError(concat(name, " must be ", kind));
}

void read(std::string_view name, const ordered_json& value, std::string& field) {
  const bool is_a_count = name == "kv_queries" && value.is_number_integer();
  require(value.is_string() || is_a_count, name, "text");
  field = is_a_count ? value.dump() : value.get<std::string>();
}

void read(std::string_view name, const ordered_json& value, bool& field) {
  require(spelled_by(value).is_boolean(), name, "true or false");
  field = spelled_by(value).get<bool>();
}

void read(std::string_view name, const ordered_json& value, double& field) { field = number_in(name, value); }
void read(std::string_view name, const ordered_json& value, int64_t& field) { field = whole_number_in(name, value); }

// This overload reads the seed. A negative seed is replaced by a random one.
void read(std::string_view name, const ordered_json& value, uint64_t& field) {
  const ordered_json seed = whole_if_it_is(spelled_by(value));
  require(seed.is_number_integer(), name, "a whole number of at most 64 bits");
  field = seed.is_number_unsigned() || seed.get<int64_t>() >= 0 ? seed.get<uint64_t>() : std::random_device()();
}

void read(std::string_view name, const ordered_json& value, int& field) {
  const int64_t number = whole_number_in(name, value);
  require(std::in_range<int>(number), name, "smaller");
  field = static_cast<int>(number);
}

void read(std::string_view name, const ordered_json& /*value*/, Lora& /*field*/) { require(false, name, "left out"); }

void read(std::string_view name, const ordered_json& value, PromptChange& field) {
  require(value.size() == 2 && value.contains("frame") && value.contains("prompt"), name,
          R"(a list of objects such as {"frame": 48, "prompt": "it lies down"})");
  read(concat("a frame in ", name), value["frame"], field.frame);
  read(concat("a prompt in ", name), value["prompt"], field.prompt);
}

void read(std::string_view name, const ordered_json& value, Keyframe& field) {
  require(value.size() == 3 && value.contains("frame") && value.contains("path") && value.contains("strength"), name,
          R"(a list of objects such as {"frame": 48, "path": "door.png", "strength": 1})");
  read(concat("a frame in ", name), value["frame"], field.frame);
  read(concat("a path in ", name), value["path"], field.path);
  read(concat("a strength in ", name), value["strength"], field.strength);
}

template <typename Value>
void read(std::string_view name, const ordered_json& value, std::optional<Value>& field) {
  read(name, value, field.emplace());
}

template <typename Value>
void read(std::string_view name, const ordered_json& value, std::vector<Value>& field) {
  field.clear();
  for (const ordered_json& item : list_in(name, value)) read(name, item, field.emplace_back());
}

template <typename Owner>
void add_changed_rows(std::span<const Row<Owner>> rows, const Owner& owner, ordered_json& form) {
  const auto value_of = [](const auto& field) {
    if constexpr (std::is_same_v<decltype(field), const bool&>) return ordered_json(field);
    return written(field);
  };
  const Owner usual;
  for (const Row<Owner>& row : rows) {
    if (ordered_json value = row.visit(owner, value_of); value != row.visit(usual, value_of))
      form[row.name] = std::move(value);
  }
}

}  // namespace

double number_in(std::string_view name, const ordered_json& value) {
  require(spelled_by(value).is_number(), name, "a number");
  return spelled_by(value).get<double>();
}

int64_t whole_number_in(std::string_view name, const ordered_json& value) {
  const ordered_json number = whole_if_it_is(spelled_by(value));
  require(number.is_number_integer(), name, "a whole number");
  require(!number.is_number_unsigned() || number.get<int64_t>() >= 0, name, "smaller");
  return number.get<int64_t>();
}

ordered_json list_in(std::string_view name, const ordered_json& value) {
  ordered_json list = spelled_by(value);
  if (!list.is_array() && value.is_string()) list = spelled_by("[" + value.get<std::string>() + "]");
  require(list.is_array(), name, "a list");
  return list;
}

void read_setting(Request& request, const Setting& setting, const ordered_json& value) {
  setting.visit(request, [&](auto& field) { read(setting.name, value, field); });
}

void read_option(Options& options, const Option& option, const ordered_json& value) {
  option.visit(options, [&](auto& field) { read(option.name, value, field); });
}

ordered_json changed_rows_of(const Options& options, const Request& request) {
  ordered_json form = ordered_json::object();
  add_changed_rows(all_options(), options, form);
  add_changed_rows(all_settings(), request, form);
  return form;
}

ordered_json settings_of(const Options& options, const Request& request) {
  ordered_json settings = ordered_json::object();
  // If a transformer is given, the default model is not part of the job.
  if (options.diffusion_model.empty() || options.model != Options().model) settings["model"] = options.model;
  for (const Option& option : part_options()) {
    if (!option.path(options).empty()) settings[option.name] = option.path(options);
  }
  if (options.qkv_order != Options().qkv_order) settings["qkv_order"] = options.qkv_order;
  // An empty prompt is a prompt too. A request with no steps only decodes.
  if (request.steps) settings.update({{"prompt", ""}, {"negative_prompt", ""}});
  for (const Setting& setting : all_settings()) {
    ordered_json value = setting.visit(request, [](const auto& field) { return written(field); });
    if (!value.is_null() && setting.type != SettingType::delivery) settings[setting.name] = std::move(value);
  }
  if (!request.steps) settings.erase("seed");
  return settings;
}

std::string public_name_of(const std::string& path) {
  if (std::string name = hub::name_of_cached(path); !name.empty()) return name;
  std::error_code error;
  return (std::filesystem::absolute(path, error) / "").lexically_normal().parent_path().filename();
}

ordered_json public_settings_of(const Options& options, const Request& request) {
  ordered_json settings = settings_of(options, request);
  const auto hide_folders = [&settings](const auto& row) {
    if (!row.names_a_file() || !settings.contains(row.name)) return;
    for (ordered_json& item : settings[row.name]) {  // A lone value is its own only item.
      ordered_json& path = item.is_object() ? item["path"] : item;
      path = public_name_of(path);
    }
  };
  std::ranges::for_each(all_options(), hide_folders);
  std::ranges::for_each(all_settings(), hide_folders);
  return settings;
}

}  // namespace mutoscope
