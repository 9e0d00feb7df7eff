#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <span>

#include "mutoscope/pipeline.h"

// What a video says of how it was made: one JSON object, which docs/formats.md describes.
namespace mutoscope {

const char* name_of(Experts experts);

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
