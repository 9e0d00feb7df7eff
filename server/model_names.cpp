#include "model_names.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "settings/json_settings.h"

namespace mutoscope::server {
namespace {

std::string last_name_in(const std::string& name) {
  const std::string last = (std::filesystem::path(name) / "").parent_path().filename();
  return last.substr(0, last.find('@'));
}

std::string served_name_of(const Config& config, std::string_view row) {
  const Option* option = find_option(row);
  const std::string& path =
      option != nullptr ? option->path(config.options) : setting_named(row).path(config.for_every_job);
  return path.empty() ? "" : public_name_of(path);
}

// If the transformer is a file of its own, `model` only supplies other parts.
std::array<const char*, 2> transformer_rows_of(const Options& options) {
  return {options.diffusion_model.empty() ? "model" : "diffusion_model", "high_noise_diffusion_model"};
}

}  // namespace

bool names_a_network(std::string_view row) {
  if (const Option* option = find_option(row)) return option->type == SettingType::model_file;
  const Setting* setting = find_setting(row);
  return setting != nullptr && setting->type == SettingType::model_file;
}

bool is_served(const Config& config, std::string_view row, const std::string& name) {
  return last_name_in(name) == last_name_in(served_name_of(config, row));
}

bool has_served_transformers(const Config& config, const Options& options) {
  const auto [own, own_high] = transformer_rows_of(config.options);
  const auto [other, other_high] = transformer_rows_of(options);
  return is_served(config, own, option_named(other).path(options)) &&
         is_served(config, own_high, option_named(other_high).path(options));
}

ordered_json served_transformers(const Config& config) {
  ordered_json rows = ordered_json::object();
  for (const char* row : transformer_rows_of(config.options)) {
    if (const std::string name = served_name_of(config, row); !name.empty()) rows[row] = name;
  }
  return rows;
}

}  // namespace mutoscope::server
