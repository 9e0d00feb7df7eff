#include "posted_record.h"

#include <array>

#include "core/text.h"
#include "model_files/model_folder.h"
#include "model_names.h"
#include "settings/json_settings.h"
#include "settings/record.h"

namespace mutoscope::server {
namespace {

// No record has these fields. In a body that is a record, they go on top of it.
constexpr std::array kFieldsBesideARecord{"size",  "seconds",      "loras",      "batch_count",   "prompts",
                                          "sweep", "extend_video", "save_every", kKeyframeFrames, kKeyframeStrengths,
                                          "preset"};

ordered_json record_out_of(ordered_json& values) {
  ordered_json record;
  if (values.contains(kRecordVersionKey)) {
    record = std::exchange(values, ordered_json::object());
    for (const char* field : kFieldsBesideARecord) {
      if (record.contains(field)) values[field] = take_field(record, field);
    }
  } else {
    record = take_field(values, "record");
    if (record.is_null()) return record;
  }
  record = parse_record(record.is_string() ? record.get<std::string>() : text_of(record));
  if (record.is_null()) refuse_field("record", "this is no video's record. `mutoscope info VIDEO --json` prints one");
  return record;
}

[[noreturn]] void refuse_other_model(const std::string& how) {
  throw Refusal(400, "model_mismatch",
                concat("the record is of another model than this server's: ", how,
                       ". Post it to a server of that model, or post only its settings"),
                "model");
}

std::string text_in_record(const ordered_json& value) {
  return value.is_string() ? value.get<std::string>() : text_of(value);
}

void check_weights_of(const ordered_json& stated, const std::map<std::string, std::string>& fingerprints) {
  // A part that a job doesn't run may be absent from either model, but every job runs both experts.
  if (stated.contains("transformer_2") != fingerprints.contains("transformer_2"))
    refuse_other_model("only one of the two has two experts");
  for (const auto& [part, fingerprint] : fingerprints) {
    if (stated.contains(part) && stated[part] != fingerprint)
      refuse_other_model(concat("its ", part, " has other weights"));
  }
}

// A record of an earlier version has no fingerprints, so its names must do.
void check_model_of(const ordered_json& record, const Config& config,
                    const std::map<std::string, std::string>& fingerprints) {
  const std::string_view family = config.launch.model->family().name;
  if (record.contains("family") && record["family"] != family)
    refuse_other_model(concat("it is of the family ", quote(text_in_record(record["family"])), ", and not ", family));
  const ordered_json stated = record.value("fingerprints", ordered_json());
  if (stated.is_object() && !stated.empty()) check_weights_of(stated, fingerprints);
  if (record.contains("upsampler") == config.for_every_job.upsampler.empty())
    refuse_other_model("only one of the two has an upsampler, and so a second stage");
  for (const auto& [row, name] : record.items()) {
    const bool has_a_fingerprint = find_option(row) != nullptr && stated.is_object() && !stated.empty();
    if (names_a_network(row) && !has_a_fingerprint && !is_served(config, row, text_in_record(name)))
      refuse_other_model(concat("its ", row, " is ", quote(text_in_record(name))));
  }
}

void check_uploaded(const Setting& setting, const ordered_json& named, const Fields& fields) {
  const std::string field = upload_field_of(setting);
  if (!setting.is_uploaded())
    refuse_field(field, concat("the record's video was made with ", field, ", which a server doesn't take"));
  const auto uploads = fields.uploads.find(std::string(setting.name));
  const size_t count = uploads == fields.uploads.end() ? 0 : uploads->second.size();
  if (count >= named.size() || (setting.name == "extend" && fields.values.contains("extend_video"))) return;
  const ordered_json& missing = named.is_array() ? named[count] : named;
  throw Refusal(
      400, "missing_required_parameter",
      concat("the record names the file ", quote(text_in_record(missing.contains("path") ? missing["path"] : missing)),
             ", and the server opens no file by its name. Upload it as ", field),
      field);
}

void list_keyframes(const ordered_json& named, ordered_json& values) {
  Request request;
  read_setting(request, setting_named("keyframes"), named);
  const ordered_json lists = postable_settings(request);
  for (const char* field : {kKeyframeFrames, kKeyframeStrengths}) {
    if (!values.contains(field) && lists.contains(field)) values[field] = lists[field];
  }
}

}  // namespace

ordered_json take_record(Fields& fields, const Config& config, const std::map<std::string, std::string>& fingerprints) {
  const ordered_json record = record_out_of(fields.values);
  if (record.is_null()) return nullptr;
  check_model_of(record, config, fingerprints);
  const ordered_json form = form_of_record(record);
  ordered_json job = ordered_json::object();
  for (const auto& [name, value] : form.items()) {
    // The server's own options say where a job runs, and in which type.
    if (find_option(name) != nullptr || names_a_network(name)) continue;
    const Setting* setting = find_setting(name);
    if (setting == nullptr || !setting->names_a_file()) {
      job[name] = value;
      continue;
    }
    check_uploaded(*setting, value, fields);
    if (name == "keyframes") list_keyframes(value, fields.values);
  }
  // The record's prompt has been rewritten already.
  if (!config.for_every_job.rewriter.empty() && !fields.values.contains("prompt") && !fields.values.contains("prompts"))
    job.emplace("no_rewrite", true);
  return job;
}

}  // namespace mutoscope::server
