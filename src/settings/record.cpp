#include "settings/record.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <iomanip>
#include <limits>
#include <nlohmann/json.hpp>

#include "core/text.h"
#include "formats/folder.h"
#include "formats/frames.h"
#include "formats/integrity.h"
#include "formats/json.h"
#include "formats/paths.h"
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
  if (!binding.blocks.empty()) object["blocks"] = binding.blocks;
  if (!binding.layers.empty()) object["layers"] = binding.layers;
  object["path"] = public_name_of(adapter.file);
  object["fingerprint"] = adapter.fingerprint;
  return object;
}

ordered_json input_fingerprints_of(const Request& request) {
  ordered_json fingerprints;
  for (const Setting& setting : all_settings()) {
    if (!setting.names_a_file()) continue;
    for (const std::string& path : setting.paths(request))
      fingerprints[setting.name].push_back(fingerprint_of_input(path));
  }
  return fingerprints;
}

// A record lists what was bound. A job says the same in other words: a LoRA's use ends where its next one starts.
ordered_json loras_of(const ordered_json& adapters, bool has_second_stage) {
  ordered_json loras = ordered_json::array();
  for (ordered_json lora : list_in("adapters", adapters)) {
    if (!lora.is_object()) throw InputError("each of adapters must be an object");
    if (lora.value("stage", ordered_json()) == 2 && !has_second_stage) continue;
    const ordered_json end = lora["until_frame"];
    lora.erase("until_frame");
    loras.push_back(lora);
    const auto takes_over = [&](const ordered_json& next) {
      return next.contains("from_frame") && next["from_frame"] == end && next.value("name", end) == lora["name"];
    };
    if (end.is_null() || std::ranges::any_of(adapters, takes_over)) continue;
    lora.update({{"strengths", {0}}, {"from_frame", end}});
    loras.push_back(lora);
  }
  return loras;
}

// A run fills these in from other settings. Once they are left out again, they follow a change to those.
void drop_implied_settings(ordered_json& form) {
  const auto value = [&form](const char* name) { return form.value(name, ordered_json()); };
  if (value("high_noise_cfg_scale") == value("cfg_scale")) form.erase("high_noise_cfg_scale");
  if (value("attention_blocks") == (form.contains("attention_error") ? "regrouped" : "consecutive"))
    form.erase("attention_blocks");
  const auto guides = [&](const char* name) { return value(name).is_number() && value(name) > 1; };
  const bool is_guided = guides("cfg_scale") || guides("high_noise_cfg_scale") || guides("audio_cfg_scale");
  if (!is_guided && value("negative_prompt") == ordered_json("")) form.erase("negative_prompt");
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
  if (!bindings.empty() && options.allow_unmatched) record["allow_unmatched"] = true;
  record["backend"] = report.backend;
  record["type"] = report.type;
  record["family"] = model.family;
  record["fingerprints"] = model.fingerprints;
  if (ordered_json inputs = input_fingerprints_of(report.settings); !inputs.is_null())
    record["input_fingerprints"] = std::move(inputs);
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

ordered_json required_record(const std::string& text, const std::string& path) {
  ordered_json record = parse_record(text);
  if (record.is_null()) {
    throw InputError(path +
                     ": has no record of how it was made. It was made with --no-record, or another program wrote it or "
                     "dropped its metadata");
  }
  if (record[kRecordVersionKey] != kRecordVersion)
    throw InputError(path + ": was written by a later version of Mutoscope. Upgrade to read it");
  return record;
}

ordered_json form_of_record(const ordered_json& record) {
  ordered_json form = record;
  for (const char* key :
       {kRecordVersionKey, "adapters", "backend", "family", "fingerprints", "input_fingerprints", "attention_reached"})
    form.erase(key);
  if (record.contains("adapters")) form["loras"] = loras_of(record["adapters"], record.contains("upsampler"));
  drop_implied_settings(form);
  return form;
}

std::string fingerprint_of_input(const std::string& path) {
  if (is_file(path)) return fingerprint_of(std::vector{File::open(path)});
  if (!is_folder(path)) return "";
  std::vector<std::string> files = frames_in_folder(path);
  for (const std::string& name : Folder(path).list()) {
    if (name.ends_with(".safetensors") && !name.starts_with('.')) files.push_back((Folder(path) / name).path());
  }
  std::erase_if(files, std::not_fn(is_file));
  if (files.empty()) return "";
  return digest(concat(files.size(), " ", fingerprint_of(std::vector{File::open(files[0]), File::open(files.back())})));
}

}  // namespace mutoscope
