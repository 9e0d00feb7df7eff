#include "families/h3/files.h"

#include <nlohmann/json.hpp>

#include "families/h3/formats.h"

namespace mutoscope::h3 {
namespace {

using parts::Config;
using parts::ConfigSource;

Config config_in(const Folder& folder, const char* name = "config.json") {
  return folder.has(name) ? ConfigSource::read(folder.open(name), ConfigSource::Trust::always).config
                          : Config::object();
}

// A part with no readable weights is left for the job that needs it to report.
void install_own(Assembly& assembly, const parts::NetworkFormat& format, const Folder& folder, const Config& config) {
  const std::string name(format.part);
  if (assembly.given.find(name) != nullptr) return;
  assembly.own.parts.insert_or_assign(name, ModelParts::Part{folder});
  const std::optional<parts::Contents> contents = assembly.own_contents(name);
  if (!contents) return;
  if (contents->components.empty() || contents->components[0].format != &format)
    contents->refuse("Download the model again, whole");
  parts::Component component = contents->components[0];
  component.beside = {(folder / "config.json").path(), config, ConfigSource::Trust::always};
  // The index says which task the transformer is for, whatever the folder is called.
  const std::string task = assembly.own.index["_minimax_h3"]["partition"].string_or("");
  for (auto& [path, metadata] : component.weights.files) {
    if (name == "transformer" && !task.empty()) metadata["model_type"] = task;
  }
  const bool was_mixed = assembly.own.is_mixed;
  assembly.install(name, component);
  assembly.own.is_mixed = was_mixed;
}

}  // namespace

// Each VAE's config is spread over two files.
void complete(Assembly& assembly) {
  if (assembly.own.index["_class_name"].string() != kUpstreamClass) return;
  const Folder& top = assembly.own.folder;
  install_own(assembly, transformer_format(), top / "transformer", config_in(top / "transformer"));

  Config video = config_in(top / "video_vae" / "source");
  video.update(config_in(top / "video_vae"));
  install_own(assembly, vae_format(), top / "video_vae" / "source", video);

  Config audio = config_in(top / "audio_vae");
  const Config metadata = config_in(top / "audio_vae", "metadata.json");
  if (const Config::json_pointer sizes("/metadata/kwargs"); metadata.contains(sizes) && metadata[sizes].is_object())
    audio.update(metadata[sizes]);
  install_own(assembly, audio_vae_format(), top / "audio_vae", audio);
}

}  // namespace mutoscope::h3
