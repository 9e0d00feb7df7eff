#include "families/ltx2/versions.h"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "core/text.h"
#include "families/ltx2/networks/config.h"
#include "formats/json.h"
#include "model_files/distillation.h"
#include "mutoscope/error.h"

namespace mutoscope::ltx2 {
namespace {

using Version = std::pair<int, int>;

constexpr Version kSupported{2, 5};

// Upstream writes versions such as "2.3.0" or "2.4-rc2".
std::optional<Version> stated_version(const Checkpoint& weights) {
  for (const auto& [path, metadata] : weights.files) {
    if (!metadata.contains("model_version")) continue;
    std::istringstream text(metadata.at("model_version"));
    Version version;
    if (char dot = 0; text >> version.first >> dot >> version.second && dot == '.') return version;
  }
  return std::nullopt;
}

std::optional<bool> distilled_named_in(std::string_view text) {
  const std::optional<Distillation> distillation = distillation_named_in(text);
  if (distillation && !distillation->may_be_a_subject) return true;
  const auto is_dev = [](const std::string& word) { return ascii_lowercase(word) == "dev"; };
  return std::ranges::any_of(words_of(text), is_dev) ? std::optional(false) : std::nullopt;
}

}  // namespace

std::optional<Clue<bool>> are_connectors_of_2_5(const Checkpoint& weights) {
  // Upstream's builds of 2.5 were numbered 2.4 until their release.
  if (const std::optional<Version> stated = stated_version(weights)) return Clue<bool>{*stated > Version{2, 3}, false};
  const auto tells_of_gemma4 = [](const auto& file) {
    return file.second.contains("gemma_source_checkpoint") ||
           (file.second.contains("gemma_config") && mentions(file.second.at("gemma_config"), "gemma4"));
  };
  if (std::ranges::any_of(weights.files, tells_of_gemma4)) return Clue<bool>{true, false};
  const auto [model, subfolder] = Subfolder::around(weights.name);
  if (const Folder transformer = model / "transformer"; subfolder == "connectors" && transformer.has("config.json"))
    return Clue<bool>{TransformerConfig::read(Json::parse(transformer.open("config.json"))).is_2_5(), false};
  return clue_in(Label::of(weights), is_named_2_5);
}

// The names "ltx-2.5-22b" and "LTX2_5" match, but "ltx2-5000" and "ltx-2-5b" do not.
std::optional<bool> is_named_2_5(std::string_view name) {
  const std::vector<std::string> words = words_of(ascii_lowercase(std::string(name)));
  const auto has_run = [&words](const std::vector<std::string>& run) {
    return !std::ranges::search(words, run).empty();
  };
  const auto names = [&has_run](const std::string& minor) {
    return has_run({"ltx", "2", minor}) || has_run({"ltx2", minor}) || has_run({"ltx2" + minor});
  };
  return names("5") == names("3") ? std::nullopt : std::optional(names("5"));
}

std::optional<std::string> later_ltx_version(const Checkpoint& weights) {
  const std::optional<Version> stated = stated_version(weights);
  return stated > kSupported ? std::optional(concat(stated->first, ".", stated->second)) : std::nullopt;
}

void refuse_later_ltx(const Checkpoint& weights) {
  const std::optional<std::string> version = later_ltx_version(weights);
  if (!version) return;
  throw InputError(concat(weights.name, ": is a part of LTX-", *version, ", which is not supported. Use LTX-2.5's"));
}

void refuse_other_release(const std::string& part, const ModelFolder& model, const std::string& remedy) {
  throw InputError(concat(part, " of ", release_name(!is_2_5(model)), ", but the transformer is ",
                          release_name(is_2_5(model)), "'s. ", remedy));
}

bool is_2_5(const ModelFolder& model) { return TransformerConfig::read(model.config("transformer")).is_2_5(); }

std::optional<Clue<bool>> is_distilled_ltx(const Checkpoint& weights) {
  const std::optional<Clue<bool>> labelled = clue_in(Label::of(weights), distilled_named_in);
  if (labelled && !labelled->is_guess) return labelled;
  // A file that is put into another model's folder keeps its own name.
  if (distilled_named_in(std::filesystem::path(weights.name).filename().string())) return labelled;
  // LTX-2.5's diffusers folder keeps the dev model beside the distilled one, whose scheduler it has.
  const auto [model, subfolder] = Subfolder::around(weights.name);
  if (subfolder == "transformer_full") return Clue<bool>{false, false};
  // Only the dev model's scheduler has a shift that depends on the video's size.
  if (const Folder scheduler = model / "scheduler";
      subfolder == "transformer" && scheduler.has("scheduler_config.json"))
    return Clue<bool>{!Json::parse(scheduler.open("scheduler_config.json"))["use_dynamic_shifting"].boolean_or(false),
                      false};
  return labelled;
}

}  // namespace mutoscope::ltx2
