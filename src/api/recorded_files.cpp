#include "api/recorded_files.h"

#include <algorithm>
#include <filesystem>

#include "adapters/adapter_file.h"
#include "api/places.h"
#include "core/stop.h"
#include "formats/paths.h"
#include "formats/torch_file.h"
#include "hub/name.h"
#include "model_files/demo.h"
#include "settings/message.h"

namespace mutoscope {
namespace {

// The result has the files and folders at any depth. The depth is limited, since links may go round in a circle.
std::vector<std::string> everything_under(const std::string& folder, const std::stop_token& stop) {
  namespace fs = std::filesystem;
  constexpr int kDeepest = 6;
  constexpr auto kHow = fs::directory_options::follow_directory_symlink | fs::directory_options::skip_permission_denied;
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, kHow, error), end; entry != end; entry.increment(error)) {
    throw_if_stopped(stop);
    if (entry.depth() == kDeepest) entry.disable_recursion_pending();
    paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace

bool is_lora_with(const std::string& fingerprint, const std::string& path) try {
  return fingerprint.empty() || fingerprint_of_adapter(path) == fingerprint;
} catch (const InputError&) {
  return false;
}

RecordedFiles::RecordedFiles(std::string video, const Options& options, std::stop_token stop)
    : video_(std::move(video)), stop_(std::move(stop)) {
  // The working folder may be a whole home, which is too large to search.
  for (const std::string& folder : {options.lora_model_dir, options.models_dir}) {
    if (!folder.empty() && folder != ".") collections_.push_back(folder);
  }
}

std::string RecordedFiles::part(const Option& option, const std::string& name, const ModelStamp& model) const {
  if (const std::optional<std::string> place = place_of_part(option.name, model); place && !hub::name_in(name))
    return *place;
  if (is_built_in(name) || hub::name_in(name)) return name;
  if (const std::vector<std::string> found = files_called(name); !found.empty()) return found[0];
  refuse(message(option.flag(), " ", quote(name)), "",
         message("Give its path with ", option.flag(), ", or a folder that holds it with --models-dir"));
}

std::string RecordedFiles::input(const Setting& setting, const std::string& name,
                                 const std::string& fingerprint) const {
  if (setting.type == SettingType::model_file && hub::name_in(name)) return name;
  const auto is_it = [&](const std::string& path) {
    return fingerprint.empty() || fingerprint_of_input(path) == fingerprint;
  };
  if (const std::optional<std::string> place = place_of_file(fingerprint); place && is_it(*place)) return *place;
  const std::vector<std::string> namesakes = files_called(name);
  if (const auto found = std::ranges::find_if(namesakes, is_it); found != namesakes.end()) return *found;
  refuse(message(mention(setting.name), " ", quote(name)), namesakes.empty() ? "" : namesakes[0],
         message("Give its path with ", mention(setting.name)));
}

std::string RecordedFiles::lora(const Lora& lora) const {
  if (hub::name_in(lora.path)) return lora.path;
  const auto is_it = [&](const std::string& path) { return is_lora_with(lora.fingerprint, path); };
  if (const std::optional<std::string> place = place_of_file(lora.fingerprint); place && is_it(*place)) return *place;

  std::vector<std::string> namesakes = files_called(lora.path);
  if (lora.fingerprint.empty()) {  // Such a record has the name without its ending.
    std::ranges::move(files_called(lora.path + ".safetensors"), std::inserter(namesakes, namesakes.begin()));
    for (const std::string_view ending : kTorchEndings)
      std::ranges::move(files_called(concat(lora.path, ending)), std::back_inserter(namesakes));
  }
  if (const auto found = std::ranges::find_if(namesakes, is_it); found != namesakes.end()) return *found;

  for (const std::string& folder : lora.fingerprint.empty() ? std::vector<std::string>() : collections_) {
    for (const std::string& path : everything_under(folder, stop_)) {
      throw_if_stopped(stop_);
      if ((is_file(path) || is_folder(path)) && is_it(path)) return path;
    }
  }
  refuse(concat("the LoRA ", quote(lora.path)), namesakes.empty() ? "" : namesakes[0],
         message("Give a folder that holds it with --lora-model-dir or --models-dir"));
}

std::vector<std::string> RecordedFiles::files_called(const std::string& name) const {
  namespace fs = std::filesystem;
  // A record may come from anyone, so it can't point outside these folders.
  if (!hub::is_safe_path(name) || name.find('/') != std::string::npos) return {};
  std::vector<std::string> paths;
  for (const fs::path& path : {fs::path(name), fs::path(video_).parent_path() / name}) {
    if (is_file(path) || is_folder(path)) paths.push_back(path);
  }
  for (const std::string& folder : collections_) {
    for (const std::string& path : everything_under(folder, stop_)) {
      if (fs::path(path).filename() == name) paths.push_back(path);
    }
  }
  return paths;
}

void RecordedFiles::refuse(const Message& what, const std::string& namesake, const Message& remedy) const {
  throw InputError(message(video_, ": was made with ", what, ", which is not found. ",
                           namesake.empty() ? "" : namesake + " has that name, but other contents. ", remedy));
}

}  // namespace mutoscope
