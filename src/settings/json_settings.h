#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include "settings/table.h"

// Settings to and from JSON.
namespace mutoscope {

// The model and the request, as reports and the server's jobs name them.
nlohmann::ordered_json settings_of(const Options& options, const Request& request);
// The same, with no folder's name in it.
nlohmann::ordered_json public_settings_of(const Options& options, const Request& request);

// All four also take text that spells the value. A mistake throws an InputError that has the name in it.
void read_setting(Request& request, const Setting& setting, const nlohmann::ordered_json& value);
double number_in(std::string_view name, const nlohmann::ordered_json& value);
int64_t whole_number_in(std::string_view name, const nlohmann::ordered_json& value);
nlohmann::ordered_json list_in(std::string_view name, const nlohmann::ordered_json& value);

}  // namespace mutoscope
