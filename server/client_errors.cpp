#include "client_errors.h"

#include <filesystem>

#include "core/text.h"
#include "refusal.h"
#include "settings/checks.h"
#include "settings/record.h"
#include "video.h"

namespace mutoscope::server {
namespace {

namespace fs = std::filesystem;

// A client gives all of its LoRAs in one list. A setting that only the operator can give is spelled as its flag.
std::string spelling_of(const Setting& setting) {
  if (setting.is_uploaded()) return upload_field_of(setting);
  if (postable_setting(setting.name) != nullptr) return std::string(setting.name);
  if (setting.type != SettingType::lora) return setting.flag();
  if (setting.lora.experts != Experts::both) return concat("experts ", name_of(setting.lora.experts), " in loras");
  if (setting.lora.stages == Stages::second) return "stage 2 in loras";
  return setting.lora.from_frame ? "from_frame in loras" : "loras";
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

std::string without_folders(std::string text, const Config& config, const std::string& job_folder) {
  if (!job_folder.empty()) {
    for (const Setting& setting : all_settings()) {
      if (setting.is_uploaded()) replace_all(text, concat(job_folder, "/", setting.name), upload_field_of(setting));
    }
    replace_all(text, job_folder + "/", "");
  }
  std::error_code error;
  if (!config.lora_folder.empty()) replace_all(text, (fs::canonical(config.lora_folder, error) / "").string(), "");

  std::vector<std::string> paths = files_named_by(config.for_every_job);
  paths.push_back(config.options.model);
  for (const Lora& lora : config.for_every_job.loras) paths.push_back(lora.path);
  for (const Option& option : part_options()) paths.push_back(option.path(config.options));
  for (const std::string& path : paths) {
    const std::string above = (fs::path(path) / "").parent_path().parent_path();
    if (above.size() > 1) replace_all(text, above + "/", "");
  }
  for (const char* program : {"/ffmpeg ", "/ffprobe "}) {
    const size_t end = text.find(program);
    if (end == std::string::npos) continue;
    const size_t start = text.rfind(' ', end) + 1;
    text.erase(start, end + 1 - start);
  }
  return text;
}

// The result is the field that the message blames, or empty if there is none.
std::string field_at_fault(const Message& message, const std::string& job_folder) {
  for (const Setting& setting : all_settings()) {
    // A message about a file starts with its path.
    const bool is_blamed = message.setting == setting.name;
    if (setting.is_uploaded() && (is_blamed || message.text().starts_with(concat(job_folder, "/", setting.name))))
      return upload_field_of(setting);
    if (is_blamed && setting.type == SettingType::lora) return "loras";
    if (is_blamed && postable_setting(setting.name) != nullptr) return message.setting;
  }
  return "";
}

}  // namespace

std::string for_clients(const Message& message, const Config& config, const std::string& job_folder) {
  std::string text;
  for (const Message::Part& part : message.parts) {
    if (part.is_local) continue;  // The operator's log has this part.
    text += part.setting.empty() ? without_folders(part.text, config, job_folder)
                                 : spelling_of(setting_named(part.setting));
  }
  return text;
}

void as_client_error(const Config& config, const std::string& job_folder, const std::function<void()>& work) try {
  work();
} catch (const InputError& error) {
  refuse_field(field_at_fault(error.message(), job_folder), for_clients(error.message(), config, job_folder));
}

}  // namespace mutoscope::server
