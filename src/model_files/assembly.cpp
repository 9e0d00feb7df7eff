#include "model_files/assembly.h"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include "core/text.h"
#include "formats/paths.h"
#include "model_files/demo.h"
#include "settings/checks.h"
#include "text/tokenizer.h"

namespace mutoscope {
namespace {

namespace fs = std::filesystem;
using parts::Component;
using parts::Config;
using parts::ConfigSource;
using parts::Contents;

constexpr std::string_view kIndex = kIndexNames[0];

// The result is nullopt if `model` is a single file.
std::optional<Folder> find_diffusers_folder(const std::string& model, Families families) {
  if (std::optional<Folder> demo = built_in_model(model)) return demo;
  Folder folder(model);
  if (folder.has(index_name_in(folder))) return folder;
  if (is_folder(model)) {
    const auto has_upstream_form = [](const Family& family) { return family.find_upstream_model != nullptr; };
    throw InputError(concat(model, ": has no ", kIndex,
                            ". -m needs the top of a diffusers folder, which holds that file, a folder of ",
                            titles_of(families, has_upstream_form), " in its upstream layout, or a single file"));
  }
  if (std::error_code error; fs::exists(model, error)) return std::nullopt;
  throw InputError(concat(model.empty() ? "-m ''" : model,
                          ": no such folder. -m needs a model's folder or file, its name on Hugging Face, or demo"));
}

const Family* family_of_index(const Json& index, Families families) {
  if (!index.is_object()) index.refuse("must hold an object. Download it again");
  const Json name = index["_class_name"];
  if (const Family* family = family_of_class(name.string(), families)) return family;
  std::vector<std::string_view> classes;
  for (const Family* family : families) std::ranges::copy(family->pipeline_classes, std::back_inserter(classes));
  name.refuse(concat("is ", quote(name.string()), ", not ", listed_with_or(classes), ". Use a model of one of those"));
}

}  // namespace

Json json_of(const Config& config, const std::string& source) { return Json::parse(config.dump(), source); }

std::optional<std::pair<const Family*, UpstreamModel>> find_upstream_model(const Options& options, Families families) {
  for (const Family* family : families) {
    if (family->find_upstream_model == nullptr) continue;
    if (std::optional<UpstreamModel> found = family->find_upstream_model(options, families))
      return {{family, std::move(*found)}};
  }
  return std::nullopt;
}

void Assembly::assemble(const Options& options, const ModelFolder& model, ModelParts& own) {
  Options named = parts::with_subfolders(options);
  if (const auto found = find_upstream_model(named, model.families())) {
    const auto& [family, upstream] = *found;
    std::tie(own.family, own.folder, own.parts, own.config_file) =
        std::tie(family, upstream.folder, upstream.parts, upstream.config_file);
    own.is_mixed = !options.vae.empty();
    named = upstream.options;
  }
  Assembly assembly(model, own, parts::PartOverrides::read(named, model.families()));
  if (!own.parts.contains("transformer")) assembly.choose_base(named);
  assembly.check_family(options);

  assembly.add_own_parts();
  assembly.install_transformers();
  for (const char* name : {"text_encoder", "image_encoder", "vae", "audio_vae", "vocoder"}) {
    if (const Component* component = assembly.given.find(name)) assembly.install(name, *component);
  }
  if (own.family->complete != nullptr) own.family->complete(assembly);
  assembly.order_qkv(options);
  assembly.choose_tokenizer(named);
  assembly.choose_scheduler();
}

void Assembly::install(const std::string& name, const Component& component) {
  const Json config = component.config(own_config(name), given.config_of(component.format->part));
  own.parts.insert_or_assign(name, ModelParts::Part{model.part(name), config, component.weights});
  own.is_mixed = true;
}

std::optional<Contents> Assembly::own_contents(std::string_view name) const {
  std::optional<Checkpoint> weights = model.checkpoint_if_readable(name);
  return weights ? std::optional(Contents::of(std::move(*weights), model.families())) : std::nullopt;
}

// diffusers calls the only transformer or the high-noise one "transformer", and the low-noise one "transformer_2".
std::string Assembly::main_transformer() const {
  return own.parts.contains("transformer_2") || model.has("transformer_2") ? "transformer_2" : "transformer";
}

std::optional<ConfigSource> Assembly::own_config(std::string_view name) const {
  // A language model's config describes its vision tower too.
  if (name == "image_encoder" && !model.part(name).has("config.json")) name = "text_encoder";
  if (!model.part(name).has("config.json")) return std::nullopt;
  return ConfigSource::read(model.part(name).open("config.json"), ConfigSource::Trust::if_it_fits);
}

// The demo is also the default for `model`, so it stays as the base only if the given parts could be its own.
bool Assembly::displaces(const Folder& demo) const {
  const Component* first = given.find("transformer");
  if (first == nullptr && given.find("high_noise") != nullptr) return true;
  if (first == nullptr) first = given.find("vae");
  const Family* family = family_of_index(Json::parse(demo.open(kIndex)), model.families());
  return first != nullptr && !(family->has(*first->format) && family->could_replace(*first, demo));
}

void Assembly::choose_base(const Options& options) {
  const std::optional<Folder> base =
      own.family == nullptr ? find_diffusers_folder(options.model, model.families()) : std::nullopt;
  own.is_loose = !base || (options.model == "demo" && displaces(*base));
  if (base && !own.is_loose) {
    own.folder = *base;
    own.index = Json::parse(base->open(index_name_in(*base)));
    own.family = family_of_index(own.index, model.families());
    return;
  }
  const Component* first = given.find("transformer");
  if (first == nullptr && given.find("high_noise") != nullptr)
    throw InputError(
        "--high-noise-diffusion-model gives one expert of two. Give the low-noise one with --diffusion-model");
  if (first == nullptr) first = given.find("vae");
  own.family =
      *std::ranges::find_if(model.families(), [&](const Family* family) { return family->has(*first->format); });
  if (base) own.folder = Folder(first->weights.name);
  own.index = json_of({{"_class_name", own.family->pipeline_classes.at(0)}}, own.folder.path());
}

void Assembly::check_family(const Options& typed) const {
  const Family& family = *own.family;
  for (const auto& [name, component] : given.components) {
    if (family.has(*component.format)) {
      if (family.check_part != nullptr) family.check_part(component);
      continue;
    }
    std::string remedy = "Give the parts of one model";
    for (const Option& option : part_options()) {
      if (name == "text_encoder" && option.part == name && family.part_for(option.name) != nullptr)
        remedy = "Give its text encoder with " + option.flag();
    }
    const auto has_it = [&component](const Family& other) { return other.has(*component.format); };
    throw InputError(concat(component.weights.name, ": is ", component.title(), ", a part of ",
                            titles_of(model.families(), has_it), ", but ", own.folder.path(), " is ", family.title,
                            ". ", remedy));
  }
  for (const Option& option : part_options()) {
    const auto takes_it = [&option](const Family& other) { return other.part_for(option.name) != nullptr; };
    if (option.path(typed).empty() || takes_it(family)) continue;
    throw InputError(concat(option.flag(), " is for ", titles_of(model.families(), takes_it),
                            ", which this model is not. Leave it out"));
  }
}

// A given file's extra networks stand in for those that the model lacks. --config may also describe the model's own
// networks.
void Assembly::add_own_parts() {
  for (const auto& [name, spare] : given.spares) {
    if (!model.has(name)) given.components.emplace(name, spare);
  }
  for (const std::string name : {"transformer", "text_encoder", "image_encoder", "vae", "audio_vae", "vocoder"}) {
    const std::string place = name == "transformer" ? main_transformer() : name;
    if (!given.config_of(name) || given.find(name) != nullptr || !model.has(place)) continue;
    const std::optional<Contents> contents = own_contents(place);
    if (!contents) continue;
    if (contents->components.empty()) contents->refuse("Download the model again, whole");
    given.components.emplace(name, contents->components[0]);
  }
}

void Assembly::install_transformers() {
  const Component* main = given.find("transformer");
  const Component* high_noise = given.find("high_noise");
  if (main == nullptr && high_noise == nullptr) return;
  if (high_noise != nullptr && !model.has("transformer_2"))
    own.parts.emplace("transformer_2", ModelParts::Part{own.folder / "transformer"});
  const std::optional<ConfigSource> replaced = own_config(main_transformer());
  is_resized = main != nullptr && !(replaced && main->fits(*replaced));
  own.has_foreign_config = is_resized || given.config_of("transformer");
  if (main != nullptr) install(main_transformer(), *main);
  if (high_noise != nullptr) install("transformer", *high_noise);
}

void Assembly::order_qkv(const Options& options) {
  const auto part = own.parts.find("transformer");
  Checkpoint none;
  Checkpoint& weights = part != own.parts.end() && part->second.checkpoint ? *part->second.checkpoint : none;
  own.qkv_remark = settle_qkv_order(weights, options.qkv_order, model.families());
  if (!own.qkv_remark.empty() || options.qkv_order == Options().qkv_order) return;
  const auto has_two_orders = [](const Family& family) { return family.settle_qkv_order != nullptr; };
  throw InputError(concat("--qkv-order is for a transformer of ", titles_of(model.families(), has_two_orders),
                          " with a fused QKV, which this one is not. Leave it out"));
}

void Assembly::choose_tokenizer(const Options& options) {
  const std::string& encoder = options.llm.empty() ? options.t5xxl : options.llm;
  const auto take_folder = [this](const std::string& path) {
    own.parts.insert_or_assign("tokenizer", ModelParts::Part{Folder(path)});
  };
  if (is_folder(options.tokenizer)) {
    take_folder(options.tokenizer);
  } else if (const fs::path path = options.tokenizer; path.filename() == "tokenizer.json") {
    take_folder(fs::absolute(path).parent_path());  // The tokenizer's config lies beside that file.
  } else if (path.extension() == ".gguf" || path.extension() == ".safetensors") {
    const Contents contents = Contents::read(options.tokenizer, model.families());
    if (!Tokenizer::is_in(contents.whole)) contents.refuse("It has no tokenizer in it for --tokenizer");
    own.tokenizer = contents.whole;
  } else if (!options.tokenizer.empty()) {
    own.tokenizer = File::open(options.tokenizer);
  } else if (given.tokenizer) {
    own.tokenizer = *given.tokenizer;
  } else if (Tokenizer::is_in(Folder(encoder))) {
    take_folder(encoder);
  }
  own.is_mixed = own.is_mixed || !options.tokenizer.empty();
}

// An upstream config's scheduler section is ignored, since it is for a class that diffusers doesn't have.
void Assembly::choose_scheduler() {
  const std::optional<ConfigSource> scheduler = given.config_of("scheduler");
  if (!scheduler || scheduler->config.value("_class_name", Config()) == "RectifiedFlowScheduler") return;
  own.scheduler = json_of(scheduler->config, scheduler->source);
  own.has_given_scheduler = true;
  own.scheduler_guess.clear();
}

}  // namespace mutoscope
