#include "model_files/model_folder.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "core/text.h"
#include "families/ltx2/versions.h"
#include "families/magi/parts.h"
#include "formats/integrity.h"
#include "formats/paths.h"
#include "model_files/demo.h"
#include "model_files/markers.h"
#include "model_files/part_overrides.h"
#include "model_files/published.h"
#include "mutoscope/error.h"
#include "text/tokenizer.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;

using parts::Component;
using parts::Config;
using parts::ConfigSource;
using parts::Contents;
using parts::PartOverrides;

constexpr std::string_view kIndex = "model_index.json";
constexpr std::string_view kWan = "Wan";
constexpr std::string_view kLtx = "LTX-2.3";
constexpr std::array kNetworks{"transformer", "transformer_2", "text_encoder", "image_encoder",
                               "connectors",  "vae",           "audio_vae",    "vocoder"};

// Nothing for a single file, or for the makers' folder.
std::optional<Folder> find_folder(const std::string& model) {
  if (std::optional<Folder> demo = built_in_model(model)) return demo;
  Folder folder(model);
  if (folder.has(kIndex)) return folder;
  if (parts::is_makers_folder(model)) return std::nullopt;
  if (is_folder(model)) {
    throw InputError(
        concat(model, ": has no ", kIndex,
               ". -m needs the top of a diffusers folder, which holds that file, a folder of Wan's makers, ",
               "one of MAGI-1's, such as ckpt/magi/4.5B_distill, or a single file"));
  }
  if (std::error_code error; fs::exists(model, error)) return std::nullopt;
  throw InputError(concat(model.empty() ? "-m ''" : model,
                          ": no such folder. -m needs a model's folder or file, its name on Hugging Face, or demo"));
}

// The demo is also what `model` is when nobody has set it. It stays only for parts that could be its own.
bool displaces_demo(const Folder& demo, const PartOverrides& given) {
  const auto differs = [&](const Component* component, const char* key, const char* tensor) {
    if (component == nullptr) return false;
    const Json config = Json::parse((demo / component->format->part).open("config.json"));
    return component->format->family != kWan ||
           parts::length_of(component->weights, tensor, 1) != config[key].dimension();
  };
  const Component* transformer = given.find("transformer");
  if (transformer != nullptr) {
    return differs(transformer, "text_dim", "condition_embedder.text_embedder.linear_1.weight") ||
           differs(transformer, "in_channels", "patch_embedding.weight");
  }
  return given.find("high_noise") != nullptr || differs(given.find("vae"), "z_dim", "decoder.conv_in.weight");
}

// Flux's T5 is as wide as Wan's umT5, and either would run in the other's place.
void check_kind_of_t5(const Component& t5, bool needs_umt5) {
  constexpr int64_t kPublishedWidth = 4096;
  const bool is_umt5 = t5.title().find("umT5") != std::string::npos;
  if (is_umt5 == needs_umt5 || parts::length_of(t5.weights, "encoder.final_layer_norm.weight", 0) != kPublishedWidth)
    return;
  throw InputError(concat(t5.weights.name, ": is ", t5.title(), ". --t5xxl needs ",
                          needs_umt5 ? "umT5-XXL for Wan" : "T5-XXL 1.1 for MAGI-1"));
}

std::optional<Contents> if_readable(const ModelFolder& model, std::string_view name) {
  std::optional<Checkpoint> weights = model.checkpoint_if_readable(name);
  return weights ? std::optional(Contents::of(std::move(*weights))) : std::nullopt;
}

Json json_of(const Config& config, const std::string& source) { return Json::parse(config.dump(), source); }

}  // namespace

ModelFolder::ModelFolder(const Options& options)
    : folder_(options.model), index_(Json::parse("null", "")), config_file_(options.config) {
  const Options named = parts::with_subfolders(options);
  if (std::optional<magi::Found> found = magi::find_parts(named)) {
    std::tie(folder_, parts_, config_file_) = std::tie(found->folder, found->parts, found->config_file);
    replace_magi_parts(named);
  } else if (parts::is_makers_folder(options.model)) {
    parts_.emplace("tokenizer", Part{folder_ / "google" / "umt5-xxl"});
    assemble(parts::with_makers_files(named));
  } else {
    assemble(named);
  }
}

bool ModelFolder::is_ltx() const { return family_ == kLtx; }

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
    // Whatever is too large to be a config will be refused, and is not worth a copy.
    constexpr size_t kMostCopied = size_t{16} << 20;
    const File file = folder.open(name);
    held_files_.emplace(path, file.contents().size() <= kMostCopied ? file.copy() : file);
  }
  return held_files_.at(path);
}

Json ModelFolder::scheduler() const {
  if (is_loose_) needed_part("transformer");
  return scheduler_ ? *scheduler_ : Json::parse(held_file(part("scheduler"), "scheduler_config.json"));
}

bool ModelFolder::has_tokenizer() const {
  const std::scoped_lock lock(mutex_);
  return held_tokenizer_ || tokenizer_ || Tokenizer::is_in(part("tokenizer"));
}

const Tokenizer& ModelFolder::tokenizer() const {
  const std::scoped_lock lock(mutex_);
  if (!held_tokenizer_) held_tokenizer_ = std::make_shared<const Tokenizer>(read_tokenizer());
  return *held_tokenizer_;
}

Tokenizer ModelFolder::read_tokenizer() const {
  if (tokenizer_) return std::visit([](const auto& source) { return Tokenizer(source); }, *tokenizer_);
  if (is_loose_ && !has_tokenizer()) {
    throw InputError(concat(checkpoint("text_encoder").name, ": has no tokenizer in it. Give ",
                            family_ == kWan ? "google/umt5-xxl's" : "Gemma 3's", " with --tokenizer"));
  }
  return Tokenizer(part("tokenizer"));
}

std::vector<std::string> ModelFolder::files() const {
  std::vector<std::string> paths{config_file_};
  for (const char* name : kNetworks) {
    const Part found = part_named(name);
    if (found.checkpoint) {
      for (const auto& [path, metadata] : found.checkpoint->files) paths.push_back(path);
    }
    // MAGI-1's weights may lie in a folder that also takes outputs.
    if (found.checkpoint && is_magi()) continue;
    for (const std::string& file : found.folder.list()) paths.push_back((found.folder / file).path());
  }
  return paths;
}

std::map<std::string, std::string> ModelFolder::fingerprints() const {
  std::map<std::string, std::string> all;
  for (const char* name : kNetworks) {
    if (const std::optional<Checkpoint> weights = checkpoint_if_readable(name)) all[name] = fingerprint_of(*weights);
  }
  return all;
}

void ModelFolder::check_unchanged() const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [path, weights] : held_checkpoints_) mutoscope::check_unchanged(weights);
  for (const auto& [name, own] : parts_) {
    if (own.checkpoint) mutoscope::check_unchanged(*own.checkpoint);
  }
}

void ModelFolder::require_fit(bool holds, std::string_view parts, const std::string& how) const {
  if (holds) return;
  const char* remedy =
      mixed_ ? "Give -m the model that the parts which you named belong to" : "Download the model again, whole";
  throw InputError(concat(folder_.path(), ": its ", parts, " belong to different models: ", how, ". ",
                          is_loose_ ? "`mutoscope info FILE` says what a file is" : remedy));
}

ModelFolder::Part ModelFolder::part_named(std::string_view name) const {
  const auto found = parts_.find(name);
  return found == parts_.end() ? Part{folder_ / name} : found->second;
}

ModelFolder::Part ModelFolder::needed_part(std::string_view name) const {
  if (is_loose_ && !parts_.contains(name))
    throw InputError(concat(folder_.path(), ": comes with no ", parts::needed(name, family_)));
  return part_named(name);
}

std::optional<ConfigSource> ModelFolder::own_config(std::string_view name) const {
  if (!part(name).has("config.json")) return std::nullopt;
  return ConfigSource::read(part(name).open("config.json"), ConfigSource::Trust::if_it_fits);
}

void ModelFolder::replace_magi_parts(const Options& options) {
  family_ = "MAGI-1";
  if (!options.vae.empty()) {
    const Contents contents = Contents::read(options.vae);
    if (!parts::has(contents.whole, "decoder.blocks")) contents.refuse("--vae needs MAGI-1's VAE for this model");
    const bool has_config = Folder(options.vae).has("config.json");
    parts_.insert_or_assign("vae", Part{has_config ? Folder(options.vae) : part("vae"), std::nullopt, contents.whole});
    mixed_ = true;
  }
  // The others have been found already.
  Options rest = options;
  rest.model = "demo";
  rest.diffusion_model = rest.config = rest.vae = "";
  if (is_folder(rest.t5xxl)) rest.t5xxl = "";
  const PartOverrides given = PartOverrides::read(rest);
  check_families(given);
  if (const Component* t5 = given.find("text_encoder")) install("text_encoder", *t5, given);
  choose_tokenizer(rest, given);
}

void ModelFolder::assemble(const Options& options) {
  PartOverrides given = PartOverrides::read(options);
  choose_base(options, given);
  check_families(given);
  for (const auto& [name, spare] : given.spares) {
    if (!has(name)) given.components.emplace(name, spare);
  }
  // --config may also describe what stays -m's own.
  for (const std::string name : {"transformer", "text_encoder", "image_encoder", "vae", "audio_vae", "vocoder"}) {
    const std::string own = name == "transformer" && has("transformer_2") ? "transformer_2" : name;
    if (!given.config_of(name) || given.find(name) != nullptr || !has(own)) continue;
    const std::optional<Contents> contents = if_readable(*this, own);
    if (!contents) continue;
    if (contents->components.empty()) contents->refuse("Download the model again, whole");
    given.components.emplace(name, contents->components[0]);
  }

  install_transformers(given);
  for (const char* name : {"text_encoder", "image_encoder", "vae", "audio_vae", "vocoder"}) {
    if (const Component* component = given.find(name)) install(name, *component, given);
  }
  install_connectors(given);
  if (const Component* vae = given.find("vae")) check_vae(*vae);
  choose_tokenizer(options, given);
  // The makers' own section is for a class that diffusers doesn't have.
  const std::optional<ConfigSource> scheduler = given.config_of("scheduler");
  if (scheduler && scheduler->config.value("_class_name", Config()) != "RectifiedFlowScheduler") {
    scheduler_ = json_of(scheduler->config, scheduler->source);
    has_given_scheduler_ = true;
    scheduler_guess_.clear();
  }
}

void ModelFolder::choose_base(const Options& options, const PartOverrides& given) {
  const std::optional<Folder> base = find_folder(options.model);
  is_loose_ = !base || (options.model == "demo" && displaces_demo(*base, given));
  if (!is_loose_) {
    folder_ = *base;
    index_ = Json::parse(folder_.open(kIndex));
    if (!index_.is_object()) index_.refuse("must hold an object. Download it again");
    family_ = index_["_class_name"].string().starts_with("LTX") ? kLtx : kWan;
    return;
  }
  const Component* first = given.find("transformer");
  if (first == nullptr && given.find("high_noise") != nullptr)
    throw InputError(
        "--high-noise-diffusion-model gives one expert of two. Give the low-noise one with --diffusion-model");
  if (first == nullptr) first = given.find("vae");
  family_ = first->format->family;
  if (base) folder_ = Folder(first->weights.name);
  Config index{{"_class_name", family_ == kWan ? "WanPipeline" : "LTX2Pipeline"}};
  // Only the 5B has that VAE.
  if (first->format == &parts::wan_vae())
    index["expand_timesteps"] = parts::length_of(first->weights, "decoder.conv_in.weight", 1) == 48;
  index_ = json_of(index, folder_.path());
}

void ModelFolder::install(const std::string& name, const Component& component, const PartOverrides& given) {
  const Json config = component.config(own_config(name), given.config_of(component.format->part));
  parts_.insert_or_assign(name, Part{part(name), config, component.weights});
  mixed_ = true;
}

// diffusers calls the only transformer or the high-noise one "transformer", and the low-noise one "transformer_2".
void ModelFolder::install_transformers(const PartOverrides& given) {
  const Component* main = given.find("transformer");
  const Component* high_noise = given.find("high_noise");
  if (main == nullptr && high_noise == nullptr) return;
  if (high_noise != nullptr && !has("transformer_2")) parts_.emplace("transformer_2", Part{folder_ / "transformer"});
  const std::string name = parts_.contains("transformer_2") || has("transformer_2") ? "transformer_2" : "transformer";
  const std::optional<ConfigSource> own = own_config(name);
  const bool resized = main != nullptr && !(own && main->fits(*own));
  foreign_config_ = resized || given.config_of("transformer");
  if (main != nullptr) install(name, *main, given);
  if (high_noise != nullptr) install("transformer", *high_noise, given);

  if (family_ == kLtx) return choose_ltx_scheduler(main->weights);
  const Json transformer = config(main != nullptr ? name : "transformer");
  const Config published = parts::wan_index(transformer);
  Config index = is_loose_ ? Config{{"_class_name", "WanPipeline"}}
                           : ConfigSource::read(folder_.open(kIndex), ConfigSource::Trust::always).config;
  if (resized) index["expand_timesteps"] = published.at("expand_timesteps");
  if (high_noise != nullptr) {
    index["transformer_2"] = Config::array({"diffusers", "WanTransformer3DModel"});
    if (resized || index["boundary_ratio"].is_null()) index["boundary_ratio"] = published.at("boundary_ratio");
  }
  index_ = json_of(index, is_loose_ ? folder_.path() : (folder_ / kIndex).path());
  if (is_loose_) scheduler_ = json_of(parts::wan_scheduler(), folder_.path());
}

void ModelFolder::choose_ltx_scheduler(const Checkpoint& transformer) {
  const std::optional<Clue<bool>> clue = parts::is_distilled_ltx(transformer);
  // Only the dev model's scheduler shifts by size.
  const bool was_distilled = !is_loose_ && !scheduler()["use_dynamic_shifting"].boolean_or(false);
  const bool distilled = clue ? clue->value : was_distilled;
  if (is_loose_ || distilled != was_distilled) scheduler_ = json_of(parts::ltx_scheduler(distilled), transformer.name);
  if (clue && !clue->is_guess) return;
  scheduler_guess_ = concat(distilled ? "distilled" : "dev", " is a guess",
                            clue ? " from a file's name" : ", since the file's name has neither dev nor distilled");
}

// diffusers has as one network what the makers' files have as two, which may come from different files.
void ModelFolder::install_connectors(const PartOverrides& given) {
  std::vector<Component> halves;
  for (const char* name : {"connectors", "projection"}) {
    if (const Component* half = given.find(name)) halves.push_back(*half);
  }
  if (const auto contents = halves.size() == 1 ? if_readable(*this, "connectors") : std::nullopt) {
    for (const Component& own : contents->components) {
      if (own.format != halves[0].format) halves.push_back(own);
    }
  }
  if (halves.size() != 2) return;
  Component& whole = halves[0];
  whole.format = &parts::ltx_connectors();
  whole.weights.tensors.merge(halves[1].weights.tensors);
  whole.weights.files.merge(halves[1].weights.files);
  std::ranges::copy(halves[1].weights.sources, std::back_inserter(whole.weights.sources));
  whole.weights.is_plain &= halves[1].weights.is_plain;
  // The projection's shape tells only the product of Gemma's width and depth.
  if (const Component* gemma = given.find("text_encoder"); gemma != nullptr && !whole.beside) {
    whole.beside = ConfigSource{whole.weights.name,
                                {{"caption_channels", parts::length_of(gemma->weights, "norm.weight", 0)}},
                                ConfigSource::Trust::if_it_fits};
  }
  install("connectors", whole, given);
}

void ModelFolder::check_families(const PartOverrides& given) const {
  for (const auto& [name, component] : given.components) {
    if (component.format->family == kLtx) parts::refuse_later_ltx(component.weights);
    if (component.format == &parts::t5() && family_ != kLtx) {
      check_kind_of_t5(component, family_ == kWan);
    } else if (component.format->family != family_) {
      throw InputError(concat(component.weights.name, ": is ", component.title(), ", a part of ",
                              component.format->family, ", but ", folder_.path(), " is ", family_, ". ",
                              name == "text_encoder"
                                  ? concat("Give its text encoder with ", family_ == kLtx ? "--llm" : "--t5xxl")
                                  : "Give the parts of one model"));
    }
  }
}

void ModelFolder::check_vae(const Component& vae) const {
  if (family_ != kWan || !has("transformer")) return;
  const int64_t wanted = config("transformer")["out_channels"].dimension_or(16);
  const int64_t channels = config("vae")["z_dim"].dimension();
  if (channels == wanted) return;
  const char* right = wanted == 48 ? "the Wan 2.2 VAE, which the 5B needs" : "the model's own";
  if (wanted == 16) right = "the Wan 2.1 VAE, which all of Wan but the 5B need, A14B too";
  throw InputError(concat(vae.weights.name, ": is ", vae.title(), ", with ", channels,
                          " latent channels, but the transformer has ", wanted, ". Give --vae ", right));
}

void ModelFolder::choose_tokenizer(const Options& options, const PartOverrides& given) {
  const std::string& encoder = options.llm.empty() ? options.t5xxl : options.llm;
  if (is_folder(options.tokenizer)) {
    parts_.insert_or_assign("tokenizer", Part{Folder(options.tokenizer)});
  } else if (const fs::path path = options.tokenizer; path.filename() == "tokenizer.json") {
    parts_.insert_or_assign("tokenizer", Part{Folder(fs::absolute(path).parent_path())});  // for the config beside it
  } else if (path.extension() == ".gguf" || path.extension() == ".safetensors") {
    const Contents contents = Contents::read(options.tokenizer);
    if (!Tokenizer::is_in(contents.whole)) contents.refuse("It has no tokenizer in it for --tokenizer");
    tokenizer_ = contents.whole;
  } else if (!options.tokenizer.empty()) {
    tokenizer_ = File::open(options.tokenizer);
  } else if (given.tokenizer) {
    tokenizer_ = *given.tokenizer;
  } else if (Tokenizer::is_in(Folder(encoder))) {
    parts_.insert_or_assign("tokenizer", Part{Folder(encoder)});
  }
  mixed_ = mixed_ || !options.tokenizer.empty();
}

}  // namespace mutoscope
