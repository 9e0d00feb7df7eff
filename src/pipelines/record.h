#pragma once

#include <nlohmann/json_fwd.hpp>
#include <span>

#include "mutoscope/pipeline.h"

// What a video says of how it was made: one JSON object, which docs/formats.md describes.
namespace mutoscope {

// The model and the request, as the report and the record both name them.
nlohmann::ordered_json settings_of(const Options& options, const Request& request);
const char* name_of(Experts experts);

// In ASCII, and with no folder's name in it.
std::string record_of(const Options& options, const Report& report, std::span<const Binding> bindings);
// Null if the text is no record. One of a later version is a record too.
nlohmann::ordered_json parse_record(const std::string& text);

constexpr const char* kRecordVersionKey = "mutoscope";
constexpr int kRecordVersion = 1;

}  // namespace mutoscope
