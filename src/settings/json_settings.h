#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include "settings/table.h"

// These functions convert settings to and from JSON.
namespace mutoscope {

// The result holds the model and the request, under the names that reports and the server's jobs use.
nlohmann::ordered_json settings_of(const Options& options, const Request& request);
// Videos get shared, and a path would reveal the user's folders. The result is the file's own name, or its name on
// Hugging Face.
std::string public_name_of(const std::string& path);
// The result is that of `settings_of`, with the folders removed from its paths.
nlohmann::ordered_json public_settings_of(const Options& options, const Request& request);

// The result holds every row that differs from its default, except the LoRAs.
nlohmann::ordered_json changed_rows_of(const Options& options, const Request& request);

// These functions also take text that spells the value. A bad value throws an InputError that names the setting.
void read_setting(Request& request, const Setting& setting, const nlohmann::ordered_json& value);
void read_option(Options& options, const Option& option, const nlohmann::ordered_json& value);
double number_in(std::string_view name, const nlohmann::ordered_json& value);
int64_t whole_number_in(std::string_view name, const nlohmann::ordered_json& value);
nlohmann::ordered_json list_in(std::string_view name, const nlohmann::ordered_json& value);

}  // namespace mutoscope
