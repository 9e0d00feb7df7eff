#include "batch/take_files.h"

#include <algorithm>
#include <filesystem>

#include "formats/paths.h"
#include "settings/checks.h"
#include "settings/loras.h"

namespace mutoscope {
namespace {

// A model's parts are in its subfolders. The folder may hold outputs too, which are no part of it.
void add_model_files(const std::filesystem::path& path, int depth, std::vector<std::string>& files) {
  namespace fs = std::filesystem;
  if (!is_folder(path)) return files.push_back(path);
  std::error_code error;
  for (fs::directory_iterator entry(path, error); entry != fs::directory_iterator(); entry.increment(error)) {
    const fs::path& inner = entry->path();
    const fs::path ending = inner.extension();
    if (inner.filename().native().starts_with('.')) continue;
    if (is_folder(inner) ? depth > 0 : ending != ".mp4" && ending != ".webm" && ending != ".gif" && ending != ".png")
      add_model_files(inner, depth - 1, files);
  }
}

}  // namespace

std::vector<std::string> files_read_by(const Setup& setup) {
  Request request = setup.request;
  std::vector<std::string> named;
  try {
    named = files_named_by(request);
    std::ranges::move(take_lora_tags(request.prompt, setup.options.lora_model_dir), std::back_inserter(request.loras));
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): The take's own check reports the mistake.
  }
  std::vector<std::string> files;
  for (const std::string& path : named) add_model_files(path, 0, files);
  for (const Lora& lora : request.loras) add_model_files(lora.path, 0, files);
  for (const Option& option : all_options()) {
    if (option.type == SettingType::model_file) add_model_files(option.path(setup.options), 1, files);
  }
  std::erase_if(files, [](const std::string& path) { return !is_file(path); });
  std::ranges::sort(files);
  return files;
}

}  // namespace mutoscope
