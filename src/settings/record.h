#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <span>

#include "mutoscope/pipeline.h"

// A record is a JSON object in which a video says how it was made. docs/formats.md describes it.
namespace mutoscope {

const char* name_of(Experts experts);
nlohmann::ordered_json json_of(const Report::Attention& reached);

// A ModelStamp identifies a model, whatever its files are called.
struct ModelStamp {
  std::string family;
  std::map<std::string, std::string> fingerprints;  // The keys are part names.
};

// The record is ASCII, and contains no folder names.
std::string record_of(const Options& options, const Report& report, std::span<const Binding> bindings,
                      const ModelStamp& model);
// The record of a job with sparse attention keeps room for what that reaches. So the result is as long as `record`, and
// can take its place in a file that is already written.
std::string with_attention(std::string record, const Report::Attention& reached);
// The result is null if the text is not a record. A record of a later version is accepted.
nlohmann::ordered_json parse_record(const std::string& text);
// A text that is no record, or one of a later version, throws an InputError that names the file at `path`.
nlohmann::ordered_json required_record(const std::string& text, const std::string& path);

// The result is the job that a record describes, in the form that `read_form` reads. Its files have only their names.
nlohmann::ordered_json form_of_record(const nlohmann::ordered_json& record);

// The input is a file, or a folder of frames or of weights. The result is empty for anything else.
std::string fingerprint_of_input(const std::string& path);

constexpr const char* kRecordVersionKey = "mutoscope";
constexpr int kRecordVersion = 1;

}  // namespace mutoscope
