#include "api/places.h"

#include <filesystem>

#include "core/text.h"
#include "model_files/demo.h"
#include "platform/machine.h"
#include "settings/json_settings.h"
#include "settings/table.h"

namespace mutoscope {
namespace {

std::filesystem::path folder_of_places() { return std::filesystem::path(cache_folder()) / "places"; }

// A record may come from anyone, so its text never becomes part of a path.
std::filesystem::path link_for(const std::string& key) { return folder_of_places() / digest(key); }

// Only weights have fingerprints, so the name must tell apart two configs or two tokenizers of one model.
std::string key_of_part(std::string_view option, const std::string& name, const ModelStamp& model) {
  std::string key = concat(option, " ", name);
  for (const auto& [part, fingerprint] : model.fingerprints) key += concat(" ", part, " ", fingerprint);
  return key;
}

void remember_place(const std::string& key, const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path target = fs::absolute(path, error);
  if (key.empty() || !fs::exists(path, error) || fs::read_symlink(link_for(key), error) == target) return;
  fs::create_directories(folder_of_places(), error);
  fs::permissions(folder_of_places(), fs::perms::owner_all, error);
  fs::remove(link_for(key), error);
  fs::create_symlink(target, link_for(key), error);
}

}  // namespace

void remember_places(const Options& options, const Request& request, std::span<const Binding> bindings,
                     const ModelStamp& model) {
  if (cache_folder().empty()) return;
  for (const Option& option : all_options()) {
    if (option.type == SettingType::model_file && !is_built_in(option.path(options)))
      remember_place(key_of_part(option.name, public_name_of(option.path(options)), model), option.path(options));
  }
  for (const Setting& setting : all_settings()) {
    if (!setting.names_a_file()) continue;
    for (const std::string& path : setting.paths(request)) remember_place(fingerprint_of_input(path), path);
  }
  for (const Binding& binding : bindings) remember_place(binding.adapter.fingerprint, binding.adapter.file);
}

std::optional<std::string> place_of_file(const std::string& fingerprint) {
  std::error_code error;
  if (cache_folder().empty() || !std::filesystem::exists(link_for(fingerprint), error)) return std::nullopt;
  return std::filesystem::read_symlink(link_for(fingerprint), error);
}

std::optional<std::string> place_of_part(std::string_view option, const std::string& name, const ModelStamp& model) {
  return place_of_file(key_of_part(option, name, model));
}

}  // namespace mutoscope
