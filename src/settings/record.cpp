#include "settings/record.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "formats/json.h"
#include "settings/json_settings.h"

namespace mutoscope {
namespace {

using nlohmann::ordered_json;

// JSON writes this as null.
constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

// The result is a record's last value and its closing brace. Spaces leave room for any three numbers.
std::string ending_with(const ordered_json& reached) { return concat(std::left, std::setw(112), reached.dump(), "}"); }

ordered_json adapter_of(const Binding& binding) {
  const Adapter& adapter = binding.adapter;
  ordered_json object{{"name", adapter.name},
                      {"strengths", binding.strengths.empty() ? std::vector{adapter.strength} : binding.strengths}};
  if (binding.experts != Experts::both) object["experts"] = name_of(binding.experts);
  if (binding.stages != Stages::both) object["stage"] = binding.stages == Stages::first ? 1 : 2;
  if (binding.from_frame > 0) object["from_frame"] = binding.from_frame;
  if (binding.until_frame) object["until_frame"] = *binding.until_frame;
  return object;
}

}  // namespace

const char* name_of(Experts experts) {
  return std::array{"both", "high_noise", "low_noise"}[static_cast<size_t>(experts)];
}

std::string record_of(const Options& options, const Report& report, std::span<const Binding> bindings,
                      const ModelStamp& model) {
  ordered_json record{{kRecordVersionKey, kRecordVersion}};
  record.update(public_settings_of(options, report.settings));
  record["adapters"] = ordered_json::array();
  for (const Binding& binding : bindings) record["adapters"].push_back(adapter_of(binding));
  if (!bindings.empty()) record["adapter_mode"] = options.adapter_mode;
  record["backend"] = report.backend;
  record["type"] = report.type;
  record["family"] = model.family;
  record["fingerprints"] = model.fingerprints;
  std::string text = record.dump(-1, ' ', true, ordered_json::error_handler_t::replace);
  if (report.settings.attention != "sparse") return text;
  text.pop_back();
  return concat(text, R"(,"attention_reached":)",
                ending_with(json_of(Report::Attention{kUnknown, kUnknown, kUnknown})));
}

ordered_json json_of(const Report::Attention& reached) {
  const auto rounded = [](double value) { return std::round(value * 1e6) / 1e6; };
  return {{"density", rounded(reached.density)},
          {"error", rounded(reached.error)},
          {"worst_error", rounded(reached.worst_error)}};
}

std::string with_attention(std::string record, const Report::Attention& reached) {
  const std::string ending = ending_with(json_of(reached));
  return record.replace(record.size() - ending.size(), ending.size(), ending);
}

ordered_json parse_record(const std::string& text) {
  try {
    const Json checked = Json::parse(text, "");  // This parser bounds the nesting depth.
    checked[kRecordVersionKey].integer(1, INT32_MAX);
  } catch (const InputError&) {
    return nullptr;
  }
  return ordered_json::parse(text);
}

}  // namespace mutoscope
