#include "model_files/needed_files.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <span>

#include "core/text.h"
#include "formats/json.h"
#include "formats/torch_file.h"
#include "model_files/part_overrides.h"
#include "settings/checks.h"

namespace mutoscope {
namespace {

using PartPlace = Family::Place;

constexpr auto kDiffusersPlaces = std::to_array<PartPlace>({
    {"transformer", "transformer"},
    {"transformer_2", "transformer"},
    {"text_encoder", "text_encoder"},
    {"tokenizer", "tokenizer"},
    {"connectors", "connectors"},
    {"image_encoder", "image_encoder"},
    {"vae", "vae"},
    {"audio_vae", "audio_vae"},
    {"vocoder", "vocoder"},
});

constexpr const char* kSpecialTokens = "special_tokens.npz";

std::string joined(const std::string& folder, const std::string& name) {
  std::string path = (std::filesystem::path(folder) / name).lexically_normal();
  if (path.ends_with('/')) path.pop_back();
  return path == "." ? "" : path;
}

std::vector<PartPlace> upstream_places_of(Families families) {
  std::vector<PartPlace> places;
  for (const Family* family : families) std::ranges::copy(family->upstream_layout, std::back_inserter(places));
  return places;
}

// Some models may be named by the subfolder that holds their weights.
std::string model_folder_of(const std::filesystem::path& named, std::span<const PartPlace> places) {
  const auto is_named = [&](const PartPlace& place) { return place.names_the_model && named.filename() == place.path; };
  return std::ranges::any_of(places, is_named) ? named.parent_path() : named;
}

// The result is the single file or shard index that open_checkpoint would take. It prefers safetensors, and then the
// plain variant, which has the shortest name.
std::string main_weights_among(const std::set<std::string>& names) {
  for (const std::string_view ending : {".safetensors", ".bin"}) {
    const auto is_weights = [ending](std::string_view name) {
      return name.ends_with(ending) || name.ends_with(concat(ending, ".zst"));
    };
    if (std::ranges::none_of(names, is_weights)) continue;
    std::string best;
    size_t shortest = SIZE_MAX;
    for (const std::string& name : names) {
      const bool is_usual = name.starts_with("diffusion_pytorch_model") || name.starts_with("adapter_model") ||
                            name.starts_with(ending == ".bin" ? "pytorch_model" : "model");
      const bool is_index = name.find(concat(ending, ".index.")) != std::string::npos && name.ends_with(".json");
      const bool is_whole = is_weights(name) && name.find("-of-") == std::string::npos;
      const size_t length = name.size() - (is_index ? std::string_view(".index.json").size() : 0);
      if (is_usual && (is_index || is_whole) && length <= shortest) std::tie(best, shortest) = std::tie(name, length);
    }
    if (!best.empty()) return best;
  }
  return "";
}

// --audio-vae may hold only the vocoder, and a diffusion decoder's folder lacks the VAE's encoder.
bool is_replaced(std::string_view part, const Options& options) {
  if (part == "vae" && std::filesystem::path(joined(options.vae, "")).filename() == "diffusion_decoder") return false;
  return part != "audio_vae" && std::ranges::any_of(part_options(), [&](const Option& option) {
           return option.part == part && !option.path(options).empty();
         });
}

class Chooser {
 public:
  Chooser(hub::Repository& repository, const std::string& path) : repository_(repository), files_{.path = path} {
    if (!repository.has(path) && !repository.has_folder(path)) repository.refuse_missing(path);
  }

  NeededFiles model(PartNames needed, const Options& options, Families families) {
    if (repository_.has(files_.path)) return one_file();
    const std::vector<PartPlace> upstream = upstream_places_of(families);
    const std::string top = model_folder_of(files_.path, upstream);
    const bool is_diffusers = repository_.has(joined(top, index_in(top)));
    if (!is_diffusers && !has_upstream_layout(top, upstream)) return one_file();
    add_small(top, {index_in(top), "scheduler/scheduler_config.json", "image_processor/preprocessor_config.json",
                    kSpecialTokens});
    for (const Family* family : families) add_further_parts(top, *family, options, needed);
    const bool has_two = repository_.has_folder(joined(top, "transformer_2"));
    for (auto [path, part, names_the_model] : is_diffusers ? std::span<const PartPlace>(kDiffusersPlaces) : upstream) {
      const std::string place = joined(top, path);
      if (top != files_.path && part == "transformer" && place != files_.path) continue;
      if (has_two && path == std::string_view("transformer")) part = "high_noise";
      // Sizes and defaults follow from the configs of networks that don't run, too.
      if (needed.contains(part) || (part != "text_encoder" && part != "tokenizer")) add_small(place, {"config.json"});
      if (is_replaced(part, options)) continue;
      if (needed.contains(part)) {
        const bool found = part == "tokenizer" ? add_tokenizer(place) : add_weights(place, files_.weights);
        if (!found && is_diffusers && is_in_index(path)) repository_.refuse_missing(place);
      } else if ((part == "transformer" || part == "high_noise") && (!is_diffusers || !options.config.empty())) {
        // A file at the top may hold the VAE as well.
        add_weights(place, repository_.has(joined(place, "model.safetensors")) && place == top ? files_.weights
                                                                                               : files_.headers);
      }
    }
    return files_;
  }

  NeededFiles network(std::string_view part) {
    if (repository_.has(files_.path)) return one_file();
    if (part == "special_tokens") return Chooser(repository_, joined(files_.path, kSpecialTokens)).one_file();
    if (const std::string top = files_.path; repository_.has(joined(top, index_in(top)))) {
      enter_subfolder_of(part);
      if (files_.path != top && (part == "text_encoder" || part == "audio_vae")) return with_companion(top, part);
    }
    const std::string& folder = files_.path;
    if (part == "tokenizer") {
      if (!add_tokenizer(folder)) repository_.refuse_missing(joined(folder, "tokenizer.json"));
      return files_;
    }
    if (!add_weights(folder, files_.weights)) return one_file();
    add_small(folder, {"config.json", "generation_config.json", "adapter_config.json"});
    if (part == "text_encoder" || part == "rewriter") add_tokenizer(folder);
    return files_;
  }

 private:
  const char* index_in(const std::string& top) const {
    const auto has = [&](const char* name) { return repository_.has(joined(top, name)); };
    return kIndexNames[!has(kIndexNames[0]) && has(kIndexNames[1]) ? 1 : 0];
  }

  // The usual transformer is no longer `needed` if a further part takes its place.
  void add_further_parts(const std::string& top, const Family& family, const Options& options, PartNames& needed) {
    for (const char* config : family.further_configs) add_small(top, {config});
    for (const auto& [subfolder, runs_with, replaces_transformer] : family.further_parts) {
      add_small(joined(top, subfolder), {"config.json"});
      if (!needed.contains(runs_with) || is_replaced(replaces_transformer ? "transformer" : runs_with, options))
        continue;
      if (add_weights(joined(top, subfolder), files_.weights) && replaces_transformer) needed.erase("transformer");
    }
  }

  // A text encoder or an audio VAE comes with a second subfolder, so the path leads to the model's top folder.
  NeededFiles with_companion(const std::string& top, std::string_view part) {
    network(part);
    if (part == "text_encoder") add_tokenizer(joined(top, "tokenizer"));
    if (part == "audio_vae" && add_weights(joined(top, "vocoder"), files_.weights))
      add_small(joined(top, "vocoder"), {"config.json"});
    add_small(top, {index_in(top)});
    files_.path = top;
    return files_;
  }

  bool has_upstream_layout(const std::string& top, std::span<const PartPlace> upstream) const {
    return std::ranges::any_of(upstream, [&](const PartPlace& place) {
      const std::string folder = joined(top, place.path);
      return place.part == "transformer" && !main_weights_among(repository_.list(folder)).empty() &&
             (folder != top || repository_.has(joined(top, "config.json")));
    });
  }

  bool is_in_index(const char* subfolder) {
    const Json index = Json::parse(repository_.open(joined(files_.path, index_in(files_.path))));
    return index.is_object() && index[subfolder].is_list() && index[subfolder].size() > 0 && index[subfolder].at(0);
  }

  void enter_subfolder_of(std::string_view part) {
    const bool has_two = repository_.has_folder(joined(files_.path, "transformer_2"));
    const std::string name = part == "upsampler" ? "latent_upsampler" : parts::subfolder_for(part, has_two);
    if (const std::string folder = joined(files_.path, name); repository_.has_folder(folder)) files_.path = folder;
  }

  void add_small(const std::string& folder, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      if (repository_.has(joined(folder, name))) files_.small.insert(joined(folder, name));
    }
  }

  bool add_tokenizer(const std::string& folder) {
    add_small(folder, {"tokenizer_config.json", "chat_template.jinja"});
    constexpr std::array kForms{"tokenizer.json", "spiece.model", "tokenizer.model"};
    const auto* form =
        std::ranges::find_if(kForms, [&](const char* name) { return repository_.has(joined(folder, name)); });
    if (form != kForms.end()) add_small(folder, {*form});
    return form != kForms.end();
  }

  bool add_weights(const std::string& place, std::set<std::string>& to) {
    const std::string name = main_weights_among(repository_.list(place));
    if (name.empty() && !repository_.has(place)) return false;
    const std::string path = name.empty() ? place : joined(place, name);
    if (path.ends_with(".json")) {
      add_shards(path, to);
    } else {
      to.insert(path);
    }
    return true;
  }

  void add_shards(const std::string& index, std::set<std::string>& to) {
    files_.small.insert(index);
    for (const auto& [tensor, entry] : Json::parse(repository_.open(index))["weight_map"].members()) {
      const std::string shard = std::filesystem::path(index).replace_filename(entry.string());
      if (!repository_.has(shard) && !repository_.has(shard + ".zst")) repository_.refuse_missing(shard);
      to.insert(repository_.has(shard) ? shard : shard + ".zst");
    }
  }

  // The result is the named file, or the only weight file in the named folder.
  NeededFiles one_file() {
    if (!repository_.has(files_.path)) files_.path = only_weights_in(files_.path);
    const std::filesystem::path path = files_.path;
    if (files_.path.ends_with(".index.json")) {
      add_shards(path, files_.weights);
    } else {
      (holds_weights(files_.path) ? files_.weights : files_.small).insert(path);
    }
    // A file that diffusers or transformers named is read with the config beside it.
    const std::string name = path.filename();
    if (name.starts_with("diffusion_pytorch_model") || name.starts_with("model."))
      add_small(path.parent_path(), {"config.json"});
    return files_;
  }

  std::string only_weights_in(const std::string& top) const {
    std::vector<std::string> found;
    for (const auto& [path, entry] : repository_.files()) {
      if (holds_weights(path) && (top.empty() || path.starts_with(top + "/"))) found.push_back(path);
    }
    if (found.size() == 1) return found[0];
    if (found.empty() && !repository_.is_online()) repository_.refuse_missing(joined(top, "model.safetensors"));
    const std::string name = joined(repository_.name(), top);
    if (found.empty())
      throw InputError(name + ": holds no weights in safetensors, GGUF or torch files. Check the name");
    constexpr size_t kMostShown = 8;
    std::string examples;
    for (const std::string& path : std::span(found).first(std::min(found.size(), kMostShown)))
      examples += concat(examples.empty() ? "" : ", ", path);
    throw InputError(concat(name, ": holds ", found.size(),
                            " files of weights. Name one, or one model's folder, as in ", repository_.name(),
                            "/PATH. It has ", examples, found.size() > kMostShown ? " and more" : ""));
  }

  hub::Repository& repository_;
  NeededFiles files_;
};

}  // namespace

bool holds_weights(std::string_view name) {
  return name.ends_with(".safetensors") || name.ends_with(".safetensors.zst") || name.ends_with(".gguf") ||
         std::ranges::any_of(kTorchEndings, [name](std::string_view ending) { return name.ends_with(ending); });
}

PartNames all_parts() {
  PartNames parts = parts_to_generate({}, true);
  for (const Setting& setting : all_settings())
    std::ranges::for_each(setting.parts, [&parts](std::string_view part) { parts.emplace(part); });
  parts.erase("references");
  return parts;
}

PartNames parts_to_decode() { return {"vae", "audio_vae", "vocoder"}; }

PartNames parts_to_generate(const Request& request, bool reads_text) {
  PartNames parts = request.decode ? parts_to_decode() : PartNames();
  parts.insert({"transformer", "high_noise", "connectors", "projection"});
  if (!request.frames && request.init_video.empty() && request.extend.empty()) parts.insert("duration_head");
  if (reads_text) parts.insert({"text_encoder", "tokenizer", "special_tokens"});
  for (const Setting& setting : all_settings()) {
    if (is_set(setting, request))
      std::ranges::for_each(setting.parts, [&parts](std::string_view part) { parts.emplace(part); });
  }
  return parts;
}

NeededFiles files_of_model(hub::Repository& repository, const std::string& path, const PartNames& needed,
                           const Options& options, Families families) {
  return Chooser(repository, path).model(needed, options, families);
}

NeededFiles files_of_network(hub::Repository& repository, const std::string& path, std::string_view part) {
  return Chooser(repository, path).network(part);
}

}  // namespace mutoscope
