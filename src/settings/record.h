#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <span>

#include "mutoscope/pipeline.h"

// What a video says of how it was made: one JSON object, which docs/formats.md describes.
namespace mutoscope {

// The model and the request, as the report and the record both name them.
nlohmann::ordered_json settings_of(const Options& options, const Request& request);
// The same, with no folder's name in it.
nlohmann::ordered_json public_settings_of(const Options& options, const Request& request);
const char* name_of(Experts experts);

// Sets the field that has this name among the settings, and says whether there is one.
bool read_setting(Request& request, std::string_view name, const nlohmann::ordered_json& value);
bool is_a_setting(std::string_view name);
bool names_a_file(std::string_view setting);
// Like read_setting, these also take text that spells the value, and throw an InputError that has `name` in it.
double number_in(std::string_view name, const nlohmann::ordered_json& value);
int64_t whole_number_in(std::string_view name, const nlohmann::ordered_json& value);
nlohmann::ordered_json list_in(std::string_view name, const nlohmann::ordered_json& value);

// Which model it was, whatever its files are called.
struct ModelStamp {
  std::string family;
  std::map<std::string, std::string> fingerprints;  // by part
};

// In ASCII, and with no folder's name in it.
std::string record_of(const Options& options, const Report& report, std::span<const Binding> bindings,
                      const ModelStamp& model);
// Null if the text is no record. One of a later version is a record too.
nlohmann::ordered_json parse_record(const std::string& text);

constexpr const char* kRecordVersionKey = "mutoscope";
constexpr int kRecordVersion = 1;

}  // namespace mutoscope
