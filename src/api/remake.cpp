#include "api/remake.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "api/changed_network.h"
#include "api/preset_changes.h"
#include "api/recorded_files.h"
#include "formats/json.h"
#include "output/output.h"
#include "settings/json_settings.h"
#include "settings/lora_changes.h"
#include "settings/message.h"
#include "settings/record.h"

namespace mutoscope {
namespace {

// Recorded holds what a record says.
struct Recorded {
  // The result is empty if the record has none for this file of the setting.
  std::string fingerprint_of(const Setting& setting, size_t index) const {
    const auto found = input_fingerprints.find(std::string(setting.name));
    return found != input_fingerprints.end() && index < found->second.size() ? found->second[index] : "";
  }

  Changes job;
  ModelStamp model;
  std::map<std::string, std::vector<std::string>> input_fingerprints;
};

// The file is an output, or what `info --json` has printed of one.
std::string record_text_in(const std::string& path, const std::stop_token& stop) {
  if (std::optional<std::string> text = read_record(path, stop)) return *text;
  const File file = File::open(path);
  if (path.ends_with(".json")) {
    Json::parse(file);
    return std::string(without_byte_order_mark(file.contents()));
  }
  file.refuse("has no record of how it was made. Give a video, a frame or latents that Mutoscope wrote");
}

Changes job_in(const nlohmann::ordered_json& record, const std::string& path, const Observer& observer) try {
  const nlohmann::ordered_json recorded = form_of_record(record);
  nlohmann::ordered_json form = nlohmann::ordered_json::object();
  for (const auto& [key, value] : recorded.items()) {
    const Setting* setting = find_setting(key);
    const Option* option = find_option(key);
    // Whoever made the video doesn't choose where this machine reads or writes.
    const bool is_known = (setting != nullptr && setting->type != SettingType::delivery) ||
                          (option != nullptr && option->type != SettingType::local_file);
    if (is_known) form[key] = value;
    if (!is_known) notes_to(observer)(concat(path, " records ", quote(key), ", which this version leaves out"));
  }
  return read_form(form);
} catch (const InputError& error) {
  throw InputError(concat(path, ": its record is damaged: ", error.what()));
}

Recorded read_recorded(const std::string& path, const Observer& observer) {
  const std::string text = record_text_in(path, observer.stop);
  Recorded recorded{job_in(required_record(text, path), path, observer)};
  if (!recorded.job.names.contains("steps"))
    throw InputError(path + ": was decoded from latents that had no record, so its prompt and settings are not known");
  const Json record = Json::parse(text, path);
  if (record["fingerprints"]) {
    for (const auto& [part, fingerprint] : record["fingerprints"].members())
      recorded.model.fingerprints[part] = fingerprint.string();
  }
  if (record["input_fingerprints"]) {
    for (const auto& [setting, list] : record["input_fingerprints"].members()) {
      for (const Json& fingerprint : list.items()) recorded.input_fingerprints[setting].push_back(fingerprint.string());
    }
  }
  return recorded;
}

// A flag may only say where a recorded file now lies. That is no change, and must not alter the size or the other
// parts.
void take_places(const Recorded& recorded, Changes& changes, Setup& base) {
  if (changes.names.contains("model") && recorded.job.names.contains("model")) {
    base.options.model = changes.values.options.model;
    changes.names.erase("model");
  }
  for (const Setting& setting : all_settings()) {
    if (!setting.names_a_file() || setting.is_a_list_of_files() || !changes.names.contains(setting.name)) continue;
    const std::string& path = setting.path(changes.values.request);
    const std::string fingerprint = recorded.fingerprint_of(setting, 0);
    if (fingerprint.empty() ? public_name_of(path) != setting.path(base.request)
                            : fingerprint_of_input(path) != fingerprint)
      continue;
    setting.path(base.request) = path;
    changes.names.erase(std::string(setting.name));
  }
  for (Lora& known : base.request.loras) {
    for (const Lora& given : changes.values.request.loras) {
      if (!known.fingerprint.empty() && is_lora_with(known.fingerprint, given.path)) known.path = given.path;
    }
  }
}

// A video that goes on from another has no use for what the first one started from.
void drop_start_of(Request& request, const RowNames& given) {
  for (std::string* path : {&request.init_image, &request.end_image, &request.init_video, &request.mask,
                            &request.control_video, &request.prefix_video})
    path->clear();
  request.keyframes.clear();
  request.strength.reset();
  // These count from the start of the joined video, so the last of them would hide a new prompt.
  if (given.contains("prompt")) request.prompt_changes.clear();
}

void split_loras(const Recorded& recorded, const Request& given, std::vector<Lora>& loras) {
  const bool has_two_experts =
      recorded.job.names.contains("high_noise_steps") || recorded.job.names.contains("moe_boundary");
  for (const Lora& lora : given.loras) split_loras_for(lora, has_two_experts, loras);
  for (const LoraTag& tag : lora_tags_in(given.prompt)) split_loras_for(tag.lora, has_two_experts, loras);
}

void find_inputs(const Recorded& recorded, const RowNames& given, const RecordedFiles& files, Request& request) {
  for (const Setting& setting : all_settings()) {
    if (!setting.names_a_file() || given.contains(setting.name)) continue;
    size_t index = 0;
    setting.change_paths(request, [&](const std::string& name) {
      return files.input(setting, name, recorded.fingerprint_of(setting, index++));
    });
  }
}

// The result is true if the user has given none of the model's files.
bool find_model(const Recorded& recorded, const RowNames& given, const RecordedFiles& files, Options& options) {
  bool is_as_recorded = true;
  for (const Option& option : all_options()) {
    if (option.type != SettingType::model_file) continue;
    std::string& path = option.path(options);
    if (given.contains(option.name)) {
      is_as_recorded = false;
    } else if (recorded.job.names.contains(option.name) && !path.empty()) {
      path = files.part(option, path, recorded.model);
    }
  }
  return is_as_recorded;
}

}  // namespace

Setup remake_of(const std::string& video, Changes changes, const Observer& observer) {
  if (std::error_code error; std::filesystem::equivalent(video, changes.values.request.output, error))
    throw InputError(video + ": can't be written: it is one of the inputs. Choose another output");
  const Recorded recorded = read_recorded(video, observer);
  Preset base{.setup = recorded.job.values};
  const RowNames given = changes.names;
  take_places(recorded, changes, base.setup);
  if (changes.names.contains("extend")) drop_start_of(base.setup.request, given);
  split_loras(recorded, changes.values.request, base.setup.request.loras);
  Setup setup = changed_preset(base, changes, observer.stop);

  const RecordedFiles files(video, changes.values.options, observer.stop);
  const bool is_as_recorded = find_model(recorded, given, files, setup.options);
  find_inputs(recorded, given, files, setup.request);
  for (Lora& lora : setup.request.loras) {
    const auto is_its_record = [&lora](const Lora& known) {
      return known.path == lora.path && known.fingerprint == lora.fingerprint;
    };
    if (std::ranges::any_of(recorded.job.values.request.loras, is_its_record)) lora.path = files.lora(lora);
  }

  if (const std::string network = changed_network(setup.options, recorded.model); !network.empty()) {
    const std::string fact = concat(video, ": was made with other weights in the model's ", network);
    if (is_as_recorded)
      throw InputError(fact + ". To use the ones that are here, name them with -m or the part's flag");
    notes_to(observer)(fact +
                       ", so this video will differ. The recorded settings still hold. To drop one, take it out of "
                       "what `mutoscope info --json` prints, and start from that");
  }
  return setup;
}

Setup setup_from(const std::string& video, const Setup& own, const Observer& observer) {
  return remake_of(video, read_form(form_of(own)), observer);
}

}  // namespace mutoscope
