#include "model_files/model_folder.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "core/text.h"
#include "formats/integrity.h"
#include "model_files/assembly.h"
#include "model_files/markers.h"
#include "mutoscope/error.h"
#include "text/tokenizer.h"

namespace mutoscope {
namespace {

using Part = ModelParts::Part;

// The listed networks are fingerprinted, and the output can't overwrite their files.
std::vector<const char*> networks_of(const Family& family) {
  std::vector<const char*> names{"transformer", "transformer_2", "text_encoder", "image_encoder",
                                 "connectors",  "vae",           "audio_vae",    "vocoder"};
  for (const Family::FurtherPart& part : family.further_parts) names.push_back(part.subfolder);
  return names;
}

std::string title_of_part(std::string_view part) {
  const std::map<std::string_view, const char*> titles{{"vae", "VAE"},
                                                       {"audio_vae", "audio VAE"},
                                                       {"text_encoder", "text encoder"},
                                                       {"image_encoder", "image encoder"},
                                                       {"connectors", "text projection, or no connectors"}};
  return titles.contains(part) ? titles.at(part) : std::string(part);
}

}  // namespace

ModelFolder::ModelFolder(const Options& options, Families families)
    : families_(families), own_{.folder = Folder(options.model), .config_file = options.config} {
  Assembly::assemble(options, *this, own_);
}

bool ModelFolder::has(std::string_view name) const {
  const Part found = part_named(name);
  return found.config || has_file(found.folder, "config.json");
}

Json ModelFolder::config(std::string_view name) const {
  const Part found = needed_part(name);
  return found.config ? *found.config : Json::parse(held_file(found.folder, "config.json"));
}

Checkpoint ModelFolder::checkpoint(std::string_view name) const {
  const Part found = needed_part(name);
  if (found.checkpoint) return *found.checkpoint;
  const std::string& path = found.folder.path();
  const std::scoped_lock lock(mutex_);
  if (!held_checkpoints_.contains(path))
    held_checkpoints_.emplace(path, parts::without_markers(open_checkpoint(found.folder)));
  return held_checkpoints_.at(path);
}

std::optional<Checkpoint> ModelFolder::checkpoint_if_readable(std::string_view name) const try {
  return checkpoint(name);
} catch (const InputError&) {
  return std::nullopt;
}

bool ModelFolder::has_file(const Folder& folder, std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  return held_files_.contains((folder / name).path()) || folder.has(name);
}

const File& ModelFolder::held_file(const Folder& folder, std::string_view name) const {
  const std::string path = (folder / name).path();
  const std::scoped_lock lock(mutex_);
  if (!held_files_.contains(path)) {
    // A file that is too large to be a config will be refused, so it is not worth copying.
    constexpr size_t kMostCopied = size_t{16} << 20;
    const File file = folder.open(name);
    held_files_.emplace(path, file.contents().size() <= kMostCopied ? file.copy() : file);
  }
  return held_files_.at(path);
}

Json ModelFolder::scheduler() const {
  if (own_.is_loose) needed_part("transformer");
  return own_.scheduler ? *own_.scheduler : Json::parse(held_file(part("scheduler"), "scheduler_config.json"));
}

bool ModelFolder::has_tokenizer() const {
  const std::scoped_lock lock(mutex_);
  return held_tokenizer_ || own_.tokenizer || Tokenizer::is_in(part("tokenizer"));
}

const Tokenizer& ModelFolder::tokenizer() const {
  const std::scoped_lock lock(mutex_);
  if (!held_tokenizer_) held_tokenizer_ = std::make_shared<const Tokenizer>(read_tokenizer());
  return *held_tokenizer_;
}

int64_t ModelFolder::tokenizer_bytes() const {
  const std::scoped_lock lock(mutex_);
  return held_tokenizer_ ? held_tokenizer_->held_bytes() : 0;
}

Tokenizer ModelFolder::read_tokenizer() const {
  if (own_.tokenizer) return std::visit([](const auto& source) { return Tokenizer(source); }, *own_.tokenizer);
  if (own_.is_loose && !has_tokenizer()) {
    throw InputError(
        concat(checkpoint("text_encoder").name, ": has no tokenizer in it. Give ", how_to_give("tokenizer")));
  }
  return Tokenizer(part("tokenizer"));
}

void ModelFolder::require_listed(std::string_view network) const {
  if (std::ranges::count(networks_of(family()), network) == 0)
    throw std::logic_error(concat(family().title, " does not list its part ", network));
}

std::vector<std::string> ModelFolder::files() const {
  std::vector<std::string> paths{own_.config_file};
  for (const char* name : networks_of(family())) {
    const Part found = part_named(name);
    if (found.checkpoint) {
      for (const auto& [path, metadata] : found.checkpoint->files) paths.push_back(path);
    }
    // The weights of a model with no index may lie in a folder that also takes outputs.
    if (found.checkpoint && !index()) continue;
    for (const std::string& file : found.folder.list()) paths.push_back((found.folder / file).path());
  }
  return paths;
}

std::map<std::string, std::string> ModelFolder::fingerprints() const {
  std::map<std::string, std::string> all;
  for (const char* name : networks_of(family())) {
    if (const std::optional<Checkpoint> weights = checkpoint_if_readable(name)) all[name] = fingerprint_of(*weights);
  }
  return all;
}

void ModelFolder::check_unchanged() const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [path, weights] : held_checkpoints_) mutoscope::check_unchanged(weights);
  for (const auto& [name, own] : own_.parts) {
    if (own.checkpoint) mutoscope::check_unchanged(*own.checkpoint);
  }
}

void ModelFolder::require_fit(bool holds, std::string_view parts, const std::string& how) const {
  if (holds) return;
  const char* remedy =
      own_.is_mixed ? "Give -m the model that the parts which you named belong to" : "Download the model again, whole";
  throw InputError(concat(own_.folder.path(), ": its ", parts, " belong to different models: ", how, ". ",
                          own_.is_loose ? "`mutoscope info FILE` says what a file is" : remedy));
}

Part ModelFolder::part_named(std::string_view name) const {
  const auto found = own_.parts.find(name);
  return found == own_.parts.end() ? Part{own_.folder / name} : found->second;
}

Part ModelFolder::needed_part(std::string_view name) const {
  if (own_.is_loose && !own_.parts.contains(name))
    throw InputError(concat(own_.folder.path(), ": comes with no ", title_of_part(name), ". Give ", how_to_give(name),
                            name == "transformer" ? ", or a whole model with -m" : ""));
  return part_named(name);
}

// The result reads like "umT5 with --t5xxl".
std::string ModelFolder::how_to_give(std::string_view part) const {
  // The vocoder comes with the audio VAE's option, and the connectors come with the projection's.
  if (part == "vocoder") part = "audio_vae";
  if (part == "connectors") part = "projection";
  for (const auto& [name, description] : family().part_options) {
    if (option_named(name).part == part) return concat(description, " with ", option_named(name).flag());
  }
  return "a whole model with -m";
}

}  // namespace mutoscope
