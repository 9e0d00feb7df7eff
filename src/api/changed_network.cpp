#include "api/changed_network.h"

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "families/registry.h"
#include "formats/integrity.h"
#include "formats/paths.h"
#include "hub/name.h"
#include "model_files/component.h"
#include "model_files/demo.h"
#include "model_files/model_folder.h"
#include "model_files/models_dir.h"
#include "settings/table.h"

namespace mutoscope {
namespace {

// The result is empty for a file that will come from Hugging Face, where its commit vouches for it.
std::string local_file_of(const Option& option, const Options& options) {
  const std::string& name = option.path(options);
  if (name.empty() || is_file(name)) return name;
  const ModelsDir models(options.models_dir);
  const std::string_view kind = option.part.empty() ? "model" : option.part;
  const std::optional<hub::Name> on_hub = hub::name_in(name);
  return (on_hub ? models.find_copy_of(on_hub->path, kind, notes_to({})) : models.find(name, kind)).value_or("");
}

// A network's fingerprint is that of its file, so one file can be checked without the rest of the model.
bool holds_other_weights(const Option& option, std::string_view network, const Options& options,
                         const ModelStamp& model) try {
  const std::string path = local_file_of(option, options);
  if (!is_file(path) || !model.fingerprints.contains(std::string(network))) return false;
  const auto is_unknown = [&](const parts::Component& found) {
    return found.format->part == network &&
           std::ranges::count(std::views::values(model.fingerprints), fingerprint_of(found.weights)) == 0;
  };
  return std::ranges::any_of(parts::Contents::read(path, all_families()).components, is_unknown);
} catch (const InputError&) {
  return false;  // The job will say what is wrong with the file.
}

std::string changed_local_network(const Options& options, const ModelStamp& model) {
  for (const Option& option : all_options()) {
    const bool gives_transformer = option.part == "transformer" || option.part == "high_noise" ||
                                   (option.name == "model" && options.diffusion_model.empty());
    if (!gives_transformer && option.part != "text_encoder") continue;
    const char* network = gives_transformer ? "transformer" : "text_encoder";
    if (holds_other_weights(option, network, options, model)) return network;
  }
  return "";
}

}  // namespace

std::string changed_network(const Options& options, const ModelStamp& model) {
  if (model.fingerprints.empty()) return "";
  const auto is_elsewhere = [&](const Option& option) {
    if (option.type != SettingType::model_file || option.path(options).empty()) return false;
    std::error_code error;
    return !is_built_in(option.path(options)) && !std::filesystem::exists(option.path(options), error);
  };
  if (std::ranges::any_of(all_options(), is_elsewhere)) return changed_local_network(options, model);
  for (const auto& [network, fingerprint] : ModelFolder(options, all_families()).fingerprints()) {
    if (model.fingerprints.contains(network) && model.fingerprints.at(network) != fingerprint) return network;
  }
  return "";
}

}  // namespace mutoscope
