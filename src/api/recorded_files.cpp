#include "api/recorded_files.h"

#include <algorithm>
#include <filesystem>

#include "adapters/adapter_file.h"
#include "adapters/peft_config.h"
#include "api/places.h"
#include "core/stop.h"
#include "formats/paths.h"
#include "hub/name.h"
#include "model_files/demo.h"
#include "settings/message.h"

namespace mutoscope {

bool is_lora_with(const std::string& fingerprint, const std::string& path) try {
  return fingerprint.empty() || fingerprint_of_adapter(path) == fingerprint;
} catch (const InputError&) {
  return false;
}

RecordedFiles::RecordedFiles(std::string video, const Options& options, std::stop_token stop)
    : video_(std::move(video)),
      lora_folder_(options.lora_model_dir),
      models_dir_(options.models_dir),
      stop_(std::move(stop)) {}

std::string RecordedFiles::part(const Option& option, const std::string& name, const ModelStamp& model) const {
  if (const std::optional<std::string> place = place_of_part(option.name, name, model); place && !hub::name_in(name))
    return *place;
  if (is_built_in(name) || hub::name_in(name)) return name;
  const std::vector<std::string> found = files_called(name, option.part.empty() ? "model" : option.part);
  if (!found.empty()) return found[0];
  refuse(message(option.flag(), " ", quote(name)), "",
         message("Give its path with ", option.flag(), ", or a folder that holds it with --models-dir"));
}

std::string RecordedFiles::input(const Setting& setting, const std::string& name,
                                 const std::string& fingerprint) const {
  const auto is_it = [&](const std::string& path) {
    return fingerprint.empty() || fingerprint_of_input(path) == fingerprint;
  };
  if (setting.type == SettingType::model_file && hub::name_in(name)) return on_hub(name, setting.name, is_it);
  if (const std::optional<std::string> place = place_of_file(fingerprint); place && is_it(*place)) return *place;
  const std::vector<std::string> namesakes =
      files_called(name, setting.type == SettingType::model_file ? setting.name : "");
  if (const auto found = std::ranges::find_if(namesakes, is_it); found != namesakes.end()) return *found;
  refuse(message(mention(setting.name), " ", quote(name)), namesakes.empty() ? "" : namesakes[0],
         message("Give its path with ", mention(setting.name)));
}

std::string RecordedFiles::lora(const Lora& lora) const {
  const auto is_it = [&](const std::string& path) { return is_lora_with(lora.fingerprint, path); };
  // A name on Hugging Face has its commit. Without one, it is a server's name for a LoRA in a subfolder.
  if (hub::name_in(lora.path) && lora.path.find('@') != std::string::npos) return on_hub(lora.path, "adapter", is_it);
  if (const std::optional<std::string> place = place_of_file(lora.fingerprint); place && is_it(*place)) return *place;

  // A record without fingerprints has the name without its ending.
  std::vector<std::string> namesakes = files_called(lora.path + ".safetensors", "");
  std::ranges::move(files_called(lora.path, ""), std::back_inserter(namesakes));
  if (const auto found = std::ranges::find_if(namesakes, is_it); found != namesakes.end()) return *found;

  std::vector<std::string> others;
  const auto has_its_name = [&lora](const std::string& path) { return ("/" + path).ends_with("/" + lora.path); };
  for (const std::string& path : all_loras())
    (has_its_name(path) || has_its_name(std::filesystem::path(path).replace_extension()) ? namesakes : others)
        .push_back(path);
  if (const auto found = std::ranges::find_if(namesakes, is_it); found != namesakes.end()) return *found;
  for (const std::string& path : others) {
    throw_if_stopped(stop_);
    if (!lora.fingerprint.empty() && is_it(path)) return path;
  }
  refuse(concat("the LoRA ", quote(lora.path)), namesakes.empty() ? "" : namesakes[0],
         message("Give a folder that holds it with --lora-model-dir or --models-dir"));
}

// The download would take a file of the same name from the models folder.
std::string RecordedFiles::on_hub(const std::string& name, std::string_view kind,
                                  const std::function<bool(const std::string&)>& is_it) const {
  const std::optional<std::string> copy = models_dir_.find_copy_of(hub::name_in(name).value().path, kind, notes_to({}));
  if (!copy || is_it(*copy)) return name;
  refuse(quote(name), *copy, message("Leave out --models-dir to download it"));
}

std::vector<std::string> RecordedFiles::files_called(const std::string& name, std::string_view kind) const {
  namespace fs = std::filesystem;
  // A record may come from anyone, so it can't point outside these folders.
  if (!hub::is_safe_path(name) || name.find('/') != std::string::npos) return {};
  std::vector<std::string> paths;
  for (const fs::path& path : {fs::path(name), fs::path(video_).parent_path() / name}) {
    if (is_file(path) || is_folder(path)) paths.push_back(path);
  }
  if (kind.empty() || !models_dir_) return paths;
  if (const fs::path at_the_top = fs::path(models_dir_.root()) / name; is_folder(at_the_top))
    paths.push_back(at_the_top);
  if (std::optional<std::string> found = models_dir_.find(name, kind)) paths.push_back(std::move(*found));
  return paths;
}

std::vector<std::string> RecordedFiles::all_loras() const {
  std::vector<ModelsDir::Entry> files;
  // The command line's default is the working folder, which may be a whole home.
  if (!lora_folder_.empty() && lora_folder_ != ".") files = weights_under(lora_folder_);
  std::ranges::move(models_dir_.files("adapter"), std::back_inserter(files));
  std::vector<std::string> paths;
  for (const ModelsDir::Entry& file : files) {
    const std::filesystem::path path = file.path;
    paths.push_back(path.filename() == kPeftWeights ? path.parent_path() : path);
  }
  return paths;
}

void RecordedFiles::refuse(const Message& what, const std::string& namesake, const Message& remedy) const {
  throw InputError(message(video_, ": was made with ", what, ", which is not found. ",
                           namesake.empty() ? "" : namesake + " has that name, but other contents. ", remedy));
}

}  // namespace mutoscope
