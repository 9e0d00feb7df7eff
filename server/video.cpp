#include "video.h"

#include <cmath>

#include "core/text.h"
#include "refusal.h"
#include "settings/json_settings.h"
#include "settings/record.h"

namespace mutoscope::server {
namespace {

std::vector<double> strengths_in(const ordered_json& value) {
  constexpr const char* kName = "a strength in loras";
  if (value.is_number()) return {value.get<double>()};
  std::vector<double> strengths;
  for (const ordered_json& one :
       list_in(kName, value.is_string() || value.is_array() ? value : ordered_json::array({value})))
    strengths.push_back(number_in(kName, one));
  if (strengths.empty()) throw InputError("a list of strengths in loras is empty. Give one for each step");
  return strengths;
}

Experts experts_in(const ordered_json& value) {
  for (const Experts experts : {Experts::both, Experts::high_noise, Experts::low_noise}) {
    if (value == name_of(experts)) return experts;
  }
  throw InputError("experts in loras must be both, high_noise or low_noise");
}

Lora read_lora(const ordered_json& object) {
  if (!object.contains("name") || !object["name"].is_string())
    throw InputError(R"(each of loras needs a name, as in {"name": "ink", "strength": 0.8})");
  if (object.contains("strength") && object.contains("strengths"))
    throw InputError("one of loras has both strength and strengths. Give one");
  Lora lora{.path = object["name"].get<std::string>()};
  for (const auto& [key, value] : object.items()) {
    if (key == "name" || value.is_null()) continue;
    if (key == "strength" || key == "strengths") {
      lora.strengths = strengths_in(value);
    } else if (key == "experts") {
      lora.experts = experts_in(value);
    } else if (key == "from_frame") {
      lora.from_frame = whole_number_in("from_frame in loras", value);
    } else if (key == "stage") {
      const int64_t stage = whole_number_in("stage in loras", value);
      if (stage != 1 && stage != 2) throw InputError("stage in loras must be 1 or 2");
      lora.stages = stage == 1 ? Stages::first : Stages::second;
    } else {
      throw InputError(concat(quote(key), " in loras is unknown. Use name, strength, experts, stage or from_frame"));
    }
  }
  return lora;
}

[[noreturn]] void refuse_unknown(const std::string& setting) {
  throw InputError(concat("the job has a setting ", quote(setting), " that this version doesn't know. Upgrade"));
}

}  // namespace

std::string model_id(const ServedModel& model) {
  const ordered_json names = ordered_json::parse(model.names);
  return names.value("diffusion_model", names.value("model", ""));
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
                      {"notes", video.notes}};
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
  request.no_record |= config.for_every_job.no_record;
  for (const Setting& setting : all_settings()) {
    if (setting.type == SettingType::model_file) setting.path(request) = setting.path(config.for_every_job);
  }
}

const Setting* postable_setting(std::string_view name) {
  const Setting* setting = find_setting(name);
  return setting != nullptr && setting->type == SettingType::value ? setting : nullptr;
}

const Setting* setting_of_upload(std::string_view upload) {
  const Setting* setting = find_setting(upload.substr(0, upload.find('.')));
  return setting != nullptr && setting->is_uploaded() ? setting : nullptr;
}

// OpenAI's API has its own name for the image to start from.
std::string upload_field_of(const Setting& setting) {
  return std::string(setting.name == "init_image" ? "input_reference" : setting.name);
}

std::vector<Lora> read_loras(const ordered_json& list) {
  std::vector<Lora> loras;
  for (const ordered_json& object : list_in("loras", list)) loras.push_back(read_lora(object));
  return loras;
}

ordered_json written_loras(const std::vector<Lora>& loras) {
  ordered_json list = ordered_json::array();
  for (const auto& [name, strengths, experts, stages, from_frame, unused] : loras) {
    ordered_json object{{"name", name}, {"strength", strengths}};
    if (strengths.size() == 1) object["strength"] = strengths[0];
    if (experts != Experts::both) object["experts"] = name_of(experts);
    if (stages != Stages::both) object["stage"] = stages == Stages::first ? 1 : 2;
    if (from_frame) object["from_frame"] = *from_frame;
    list.push_back(std::move(object));
  }
  return list;
}

std::string text_of(const ordered_json& value) {
  return value.dump(-1, ' ', false, ordered_json::error_handler_t::replace);
}

}  // namespace mutoscope::server
