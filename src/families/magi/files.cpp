#include "families/magi/files.h"

#include <algorithm>
#include <filesystem>

#include "core/text.h"
#include "families/magi/networks/config.h"
#include "formats/paths.h"
#include "model_files/demo.h"
#include "mutoscope/error.h"
#include "platform/machine.h"

namespace mutoscope::magi {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kBaseWeights = "inference_weight";
constexpr const char* kSpecialTokens = "special_tokens.npz";

// The result is the folder's own name, even if the folder is given as ".".
std::string name_of(const fs::path& folder) {
  std::error_code error;
  return folder.empty() ? "" : (fs::absolute(folder, error) / "").lexically_normal().parent_path().filename();
}

// A model's weights are published in several forms. Each form has its own folder name.
struct Form {
  std::string folder() const { return concat(kBaseWeights, fp8 ? ".fp8" : "", distilled ? ".distill" : ""); }
  bool is_in(const fs::path& top) const { return is_folder(top / folder()) || name_of(top) == folder(); }

  bool distilled;
  bool fp8;
};

std::optional<Form> form_in(const fs::path& top) {
  for (const Form form : {Form{true, false}, {false, false}, {true, true}, {false, true}}) {
    if (form.is_in(top)) return form;
  }
  return {};
}

// The result is the first candidate that holds a config, or else the first candidate.
Folder first_part(const std::vector<fs::path>& candidates) {
  for (const fs::path& path : candidates) {
    for (const fs::path& place : {path, path / "t5-v1_1-xxl"}) {
      if (is_file(place / "config.json")) return Folder(place);
    }
  }
  return Folder(candidates[0]);
}

// `top` may be the repository, one model's folder in ckpt/magi, or that model's weights.
Folder find_part(const fs::path& top, const std::string& name, const Json& configured) {
  const fs::path path = configured.string_or(name);
  return first_part({top / name, top / path, top / "ckpt" / name, top / "../.." / name, top / "../../.." / name,
                     top / ".." / path.filename(), path});
}

// `load` is the config's path to the weights.
fs::path find_weights(const fs::path& top, bool top_is_given, const fs::path& load, const Form& form) {
  const std::string subfolder = form.folder();
  std::vector<fs::path> places{top, top / load, top / "ckpt/magi" / load.filename()};
  if (!top_is_given) places.push_back(load);
  for (const fs::path& place : places) {
    if (is_folder(place / subfolder)) return place / subfolder;
  }
  // The tensors themselves say whether they are fp8.
  const Form other_type{form.distilled, !form.fp8};
  if (is_folder(top / other_type.folder())) return top / other_type.folder();
  if (Form{!form.distilled, false}.is_in(top) || Form{!form.distilled, true}.is_in(top)) {
    throw InputError(concat(top.string(), ": holds ", form.distilled ? "base" : "distilled",
                            " weights, and the config is for the other kind. Use the config of this model"));
  }
  const bool has_weights =
      std::ranges::any_of(Folder(top).list(), [](const std::string& name) { return name.starts_with("model"); });
  return top_is_given || has_weights ? top : load / subfolder;
}

std::optional<UpstreamModel> find_networks(const Options& options) {
  // The weights' own folder says what they are, with no -m.
  const bool by_weights = is_built_in(options.model) && name_of(options.diffusion_model).starts_with(kBaseWeights);
  const std::string& named = by_weights ? options.diffusion_model : options.model;
  const bool has_folder = !is_built_in(named) && is_folder(named);
  if (has_folder && is_file(fs::path(named) / "model_index.json")) return std::nullopt;
  std::string config_file = options.config;
  if (config_file.empty() && options.model.ends_with(".json") && is_file(options.model)) config_file = options.model;
  if (const fs::path own = fs::path(named) / "config.json"; config_file.empty() && has_folder && is_file(own))
    config_file = own;
  if (!has_folder && (config_file.empty() || (!is_built_in(options.model) && config_file != options.model)))
    return std::nullopt;

  fs::path top = has_folder ? fs::path(named) : fs::path(config_file).parent_path();
  if (top.empty()) top = ".";
  Json config = config_file.empty() ? Json::parse("null", "") : Json::parse(File::open(config_file));
  std::optional<Form> form = form_in(top);
  if (config_file.empty()) {
    if (!form) return std::nullopt;
  } else {
    if (!config.is_object() || !config["model_config"]) return std::nullopt;
    form = {config["engine_config"]["distill"].boolean_or(false),
            config["engine_config"]["fp8_quant"].boolean_or(false)};
    TransformerConfig::read(config);  // Errors in the config are reported before errors in the weights.
  }

  const Json paths = config["runtime_config"];
  const std::string weights = !options.diffusion_model.empty()
                                  ? options.diffusion_model
                                  : find_weights(top, has_folder, paths["load"].string_or("."), *form).string();
  const Checkpoint checkpoint =
      is_folder(weights) ? open_checkpoint(Folder(weights)) : open_checkpoint(File::open(weights));
  if (!config) config = published_config(checkpoint, form->distilled);
  if (!config) throw InputError(weights + ": is of neither published size. Give its config with --config");
  const Folder text = options.t5xxl.empty() || !is_folder(options.t5xxl) ? find_part(top, "t5", paths["t5_pretrained"])
                                                                         : first_part({options.t5xxl});
  return UpstreamModel{.options = options,
                       .folder = Folder(top),
                       .parts = {{"transformer", {Folder(top), config, checkpoint}},
                                 {"vae", {find_part(top, "vae", paths["vae_pretrained"])}},
                                 {"text_encoder", {text}},
                                 {"tokenizer", {text}}},
                       .config_file = config_file};
}

// The path comes from the first of these:
// 1. --special-tokens;
// 2. upstream's environment variable, SPECIAL_TOKEN_PATH;
// 3. the model's folder, T5's folder, or the places where the upstream code keeps the file.
std::string find_special_tokens(const std::string& given, const UpstreamModel& found) {
  if (given.starts_with("https://") || given.starts_with("http://")) {
    throw InputError(concat(given, ": --special-tokens takes a file, or owner/name/path on Hugging Face. ",
                            "Download this one, and give its path"));
  }
  if (!given.empty()) return is_folder(given) ? (fs::path(given) / kSpecialTokens).string() : given;
  if (std::string named = environment_variable("SPECIAL_TOKEN_PATH"); !named.empty()) return named;
  const fs::path top = found.folder.path();
  const fs::path text = found.parts.at("text_encoder").folder.path();
  const fs::path configs = fs::path(found.config_file).parent_path();
  for (const fs::path& folder : {top, text, configs / "../assets", top / "example/assets"}) {
    if (is_file(folder / kSpecialTokens)) return folder / kSpecialTokens;
  }
  return "";
}

}  // namespace

std::vector<std::string> upstream_weights(const Folder& folder) {
  std::vector<std::string> paths;
  for (const std::string& name : folder.list()) {
    if (name.starts_with(kBaseWeights)) paths.push_back((folder / name).path());
  }
  return paths;
}

std::optional<UpstreamModel> find_upstream_model(const Options& options, Families families) {
  std::optional<UpstreamModel> found = find_networks(options);
  if (!found) return found;
  found->parts.emplace("special_tokens", ModelParts::Part{Folder(find_special_tokens(options.special_tokens, *found))});
  if (!options.vae.empty()) {
    const parts::Contents contents = parts::Contents::read(options.vae, families);
    if (!parts::has(contents.whole, "decoder.blocks")) contents.refuse("--vae needs MAGI-1's VAE for this model");
    ModelParts::Part& vae = found->parts.at("vae");
    vae.checkpoint = contents.whole;
    if (Folder(options.vae).has("config.json")) vae.folder = Folder(options.vae);
  }
  // Only a single-file T5 and a tokenizer remain in the options, to be read in the same way as for other models.
  Options& rest = found->options;
  rest.model = Options().model;
  rest.diffusion_model = rest.config = rest.vae = "";
  if (is_folder(rest.t5xxl)) rest.t5xxl = "";
  return found;
}

}  // namespace mutoscope::magi
