#include "families/ltx2/versions.h"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "core/text.h"
#include "formats/json.h"
#include "model_files/distillation.h"
#include "model_files/tensors.h"
#include "mutoscope/error.h"

namespace mutoscope::ltx2 {
namespace {

using Version = std::pair<int, int>;

constexpr Version kSupported{2, 3};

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

// LTX-2.5's transformer has a keyframe embedding and no biases in the video's feed-forward, and it reads Gemma 4.
bool has_the_marks_of_2_5(const Checkpoint& weights) {
  const auto names_its_gemma = [](const auto& file) { return file.second.contains("gemma_source_checkpoint"); };
  return parts::has(weights, "keyframes_abs_pos_embedding") || parts::has(weights, "layers.0.layer_scalar") ||
         (parts::has(weights, "transformer_blocks.0.ff.net.2") &&
          !parts::has(weights, "transformer_blocks.0.ff.net.2.bias")) ||
         std::ranges::any_of(weights.files, names_its_gemma);
}

// The names "ltx-2.5-22b" and "LTX2_5" match, but "ltx2-5000" and "ltx-2-5b" do not.
bool is_named_2_5(std::string_view name) {
  const std::vector<std::string> words = words_of(ascii_lowercase(std::string(name)));
  const auto has_run = [&words](const std::vector<std::string>& run) {
    return !std::ranges::search(words, run).empty();
  };
  return has_run({"ltx", "2", "5"}) || has_run({"ltx2", "5"}) || has_run({"ltx25"});
}

std::optional<bool> distilled_named_in(std::string_view text) {
  const std::optional<Distillation> distillation = distillation_named_in(text);
  if (distillation && !distillation->may_be_a_subject) return true;
  const auto is_dev = [](const std::string& word) { return ascii_lowercase(word) == "dev"; };
  return std::ranges::any_of(words_of(text), is_dev) ? std::optional(false) : std::nullopt;
}

}  // namespace

std::optional<Clue<std::string>> later_ltx_version(const Checkpoint& weights) {
  const std::optional<Version> stated = stated_version(weights);
  if (stated && *stated > kSupported) return Clue<std::string>{concat(stated->first, ".", stated->second), false};
  if (has_the_marks_of_2_5(weights)) return Clue<std::string>{"2.5", false};
  if (!stated && is_named_2_5(Label::of(weights).name)) return Clue<std::string>{"2.5", true};
  return std::nullopt;
}

void refuse_later_ltx(const Checkpoint& weights) {
  const std::optional<Clue<std::string>> version = later_ltx_version(weights);
  if (!version) return;
  throw InputError(concat(weights.name, version->is_guess ? ": is named as" : ": is", " a part of LTX-", version->value,
                          ", which is not supported. Use LTX-2.3's"));
}

std::optional<Clue<bool>> is_distilled_ltx(const Checkpoint& weights) {
  const std::optional<Clue<bool>> labelled = clue_in(Label::of(weights), distilled_named_in);
  if (labelled && !labelled->is_guess) return labelled;
  // A file that is put into another model's folder keeps its own name.
  if (distilled_named_in(std::filesystem::path(weights.name).filename().string())) return labelled;
  // Only the dev model's scheduler has a shift that depends on the video's size.
  const auto [model, subfolder] = Subfolder::around(weights.name);
  if (const Folder scheduler = model / "scheduler";
      subfolder == "transformer" && scheduler.has("scheduler_config.json"))
    return Clue<bool>{!Json::parse(scheduler.open("scheduler_config.json"))["use_dynamic_shifting"].boolean_or(false),
                      false};
  return labelled;
}

}  // namespace mutoscope::ltx2
