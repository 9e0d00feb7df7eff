#include "mutoscope/presets.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "api/preset_files.h"
#include "core/nearest.h"
#include "formats/paths.h"
#include "platform/machine.h"
#include "settings/checks.h"
#include "settings/preset_file.h"

namespace mutoscope {
namespace {

constexpr size_t kMostBases = 16;

Folder built_in_presets() { return Folder("presets", preset_files()); }

// A user with no home has a folder that doesn't exist.
Folder users_presets() {
  const std::string config = environment_variable("XDG_CONFIG_HOME");
  return Folder((config.empty() ? environment_variable("HOME") + "/.config" : config) + "/mutoscope/presets");
}

std::set<std::string> preset_names() {
  std::set<std::string> names;
  for (const Folder& folder : {built_in_presets(), users_presets()}) {
    for (const std::filesystem::path file : folder.list()) {
      if (file.extension() == ".json" && !file.string().starts_with('.')) names.insert(file.stem());
    }
  }
  return names;
}

[[noreturn]] void refuse_unknown_preset(const std::string& name) {
  std::vector<std::string> names;
  std::string meant = name;
  for (const Preset& preset : presets()) {
    names.push_back(preset.name);
    if (std::ranges::count(preset.templates, name) > 0) meant = preset.name;
  }
  throw InputError(
      concat("there is no preset ", quote(name), did_you_mean(meant, names), "`mutoscope presets` lists them"));
}

// `chain` has the files of the presets that build on this one. A user's preset may build on the one that it hides.
Preset load_preset(const std::string& name_or_file, std::vector<std::string> chain) {
  if (chain.size() > kMostBases)
    throw InputError(concat(chain[0], ": its chain of bases is a circle, or longer than ", kMostBases));
  const auto find_base = [&chain](const std::string& base) { return load_preset(base, chain); };
  const auto read_file = [&](const std::string& path) {
    chain.push_back(path);
    return read_preset(File::open(path).contents(), std::filesystem::path(path).stem(), path, find_base);
  };
  if (names_a_preset_file(name_or_file)) return read_file(name_or_file);
  const std::string file = name_or_file + ".json";
  const std::string own = concat(users_presets().path(), "/", file);
  const bool is_built_in = built_in_presets().has(file);
  const bool is_asked_by_built_in = !chain.empty() && chain.back().empty();
  const bool means_built_in = is_built_in && (is_asked_by_built_in || std::ranges::count(chain, own) > 0);
  if (is_file(own) && !means_built_in) return read_file(own);
  if (is_built_in) {
    chain.emplace_back();
    return read_preset(built_in_presets().open(file).contents(), name_or_file, "", find_base);
  }
  if (!chain.empty()) throw InputError(concat(chain.back(), ": its base, ", quote(name_or_file), ", is not a preset"));
  if (is_file(name_or_file)) return read_file(name_or_file);
  refuse_unknown_preset(name_or_file);
}

}  // namespace

std::vector<Preset> presets(const Observer& observer) {
  std::vector<Preset> all;
  for (const std::string& name : preset_names()) {
    try {
      const std::string own = concat(users_presets().path(), "/", name, ".json");
      all.push_back(load_preset(built_in_presets().has(name + ".json") ? name : own, {}));
    } catch (const InputError& error) {
      notes_to(observer)(concat("a preset is left out. ", error.what()));
    }
  }
  return all;
}

Preset find_preset(const std::string& name_or_file) { return load_preset(name_or_file, {}); }

}  // namespace mutoscope
