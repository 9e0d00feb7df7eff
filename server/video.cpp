#include "video.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"
#include "refusal.h"
#include "settings/json_settings.h"
#include "settings/record.h"

namespace mutoscope::server {
namespace {

[[noreturn]] void refuse_unknown(const std::string& setting) {
  throw InputError(concat("the job has a setting ", quote(setting), " that this version doesn't know. Upgrade"));
}

}  // namespace

std::string model_id(const ServedModel& model) {
  const ordered_json names = ordered_json::parse(model.names);
  return names.value("diffusion_model", names.value("model", ""));
}

int percent_of(const Progress& progress) {
  const double part = progress.done / static_cast<double>(std::max<int64_t>(progress.total, 1));
  if (progress.stage == "text") return static_cast<int>(5 * part);
  if (progress.stage == "denoise") return static_cast<int>(5 + 85 * part);
  return progress.stage == "decode" ? static_cast<int>(90 + 9 * part) : 0;
}

ordered_json object_of(const Video& video, std::optional<int64_t> lifetime) {
  const ordered_json& settings = video.settings;
  const double seconds = static_cast<double>(video.frames) / settings.at("fps").get<double>();
  const std::string sampled_size = settings.at("width").dump() + "x" + settings.at("height").dump();
  ordered_json object{{"id", video.id},
                      {"object", "video"},
                      {"model", model_id(video.model)},
                      {"status", video.status},
                      {"progress", video.status == kCompleted ? 100 : video.progress},
                      {"created_at", video.created_at},
                      {"completed_at", nullptr},
                      {"expires_at", nullptr},
                      {"prompt", settings.at("prompt")},
                      {"size", video.size.empty() ? sampled_size : video.size},
                      {"seconds", concat(std::round(seconds * 100) / 100)},
                      {"remixed_from_video_id", nullptr},
                      {"error", nullptr},
                      {"summary", video.summary},
                      {"settings", settings},
                      {"loras", video.loras},
                      {"notes", video.notes},
                      {"seconds_left", nullptr},
                      {"position", nullptr},
                      {"batch", nullptr}};
  if (video.seconds_left) object["seconds_left"] = std::round(*video.seconds_left * 10) / 10;
  if (!video.batch.empty()) {
    object["batch"] = {{"id", video.batch}};
    object["batch"].update(video.take);
  }
  if (video.position) object["position"] = *video.position;
  if (video.completed_at) object["completed_at"] = *video.completed_at;
  if (video.completed_at && lifetime) object["expires_at"] = *video.completed_at + *lifetime;
  if (video.status == kFailed) object["error"] = {{"code", video.error_code}, {"message", video.error_message}};
  return object;
}

ordered_json postable_settings(const Request& request) {
  const ordered_json all = settings_of({}, request);
  ordered_json settings = ordered_json::object();
  for (const auto& [name, value] : all.items()) {
    if (postable_setting(name) != nullptr) settings[name] = value;
  }
  for (const Keyframe& keyframe : request.keyframes) {
    settings[kKeyframeFrames].push_back(keyframe.frame);
    settings[kKeyframeStrengths].push_back(keyframe.strength);
  }
  return settings;
}

Request request_of(const ordered_json& settings, const std::vector<std::string>& uploads, const std::string& folder) {
  Request request{.output = concat(folder, "/", kVideoFile)};
  for (const auto& [name, value] : settings.items()) {
    if (name == kKeyframeFrames || name == kKeyframeStrengths) continue;
    const Setting* setting = postable_setting(name);
    if (setting == nullptr) refuse_unknown(name);
    read_setting(request, *setting, value);
  }
  for (const std::string& name : uploads) {
    const Setting* setting = setting_of_upload(name);
    if (setting == nullptr) refuse_unknown(name);
    setting->add_path(request, concat(folder, "/", name));
  }
  place_keyframes(request, settings);
  return request;
}

void place_keyframes(Request& request, const ordered_json& values) {
  std::vector<Keyframe>& keyframes = request.keyframes;
  const auto read = [&](const char* field, bool is_needed, auto member, auto read_number) {
    const ordered_json value = values.value(field, ordered_json());
    if (value.is_null() && !is_needed) return;
    try {
      const ordered_json list = value.is_null() ? ordered_json::array() : list_in(field, value);
      if (list.size() != keyframes.size()) {
        throw InputError(concat(field, " must have one number for each file of keyframes, but it has ", list.size(),
                                " for ", keyframes.size()));
      }
      for (size_t i = 0; i < list.size(); ++i) keyframes[i].*member = read_number(concat("each of ", field), list[i]);
    } catch (const InputError& error) {
      refuse_field(field, error.what());
    }
  };
  read(kKeyframeFrames, true, &Keyframe::frame, whole_number_in);
  read(kKeyframeStrengths, false, &Keyframe::strength, number_in);
}

void take_operators_settings(Request& request, const Config& config) {
  request.decode = true;
  request.no_record |= config.for_every_job.no_record;
  if (!request.save_every) request.save_every = config.for_every_job.save_every;
  for (const Setting& setting : all_settings()) {
    if (setting.type == SettingType::model_file) setting.path(request) = setting.path(config.for_every_job);
  }
}

const Setting* postable_setting(std::string_view name) {
  const Setting* setting = find_setting(name);
  return setting != nullptr && (setting->type == SettingType::value || name == "save_every") ? setting : nullptr;
}

const Setting* setting_of_upload(std::string_view upload) {
  const Setting* setting = find_setting(upload.substr(0, upload.find('.')));
  return setting != nullptr && setting->is_uploaded() ? setting : nullptr;
}

// OpenAI's API has its own name for the image to start from.
std::string upload_field_of(const Setting& setting) {
  return std::string(setting.name == "init_image" ? "input_reference" : setting.name);
}

ordered_json take_field(ordered_json& values, const char* field) {
  ordered_json value = values.value(field, ordered_json());
  values.erase(field);
  return value;
}

std::string text_of(const ordered_json& value) {
  return value.dump(-1, ' ', false, ordered_json::error_handler_t::replace);
}

}  // namespace mutoscope::server
