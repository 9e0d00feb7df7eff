#include "pipelines/distillation.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "pipelines/labels.h"

namespace mutoscope {
namespace {

using Words = std::vector<std::string>;

// The number of lightx2v's distillations, which are the most used.
constexpr int64_t kUsualSteps = 4;
// The others take from 3 to 10 steps, and too many do less harm than too few.
constexpr int64_t kAmpleSteps = 8;

bool is_number(const std::string& word) {
  return !word.empty() && word.find_first_not_of("0123456789") == std::string::npos;
}

// Finds "4steps" or "4-step". In "wan2.1_step" and "epoch_4_step_1200" the numbers count other things.
std::optional<int64_t> steps_in(const Words& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const bool stands_alone = i + 1 < words.size() && (i + 2 == words.size() || !is_number(words[i + 2]));
    for (const auto& [count, steps] : {std::pair("3", 3), {"4", 4}, {"four", 4}, {"5", 5}, {"6", 6}, {"8", 8}}) {
      for (const char* unit : {"step", "steps"}) {
        if (words[i] == concat(count, unit) || (stands_alone && words[i] == count && words[i + 1] == unit))
          return steps;
      }
    }
  }
  return std::nullopt;
}

bool says_distilled(const Words& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const bool is_denied = i > 0 && std::ranges::count(std::array{"non", "no", "not", "de", "un"}, words[i - 1]) > 0;
    if (words[i].starts_with("distil") && !is_denied) return true;
  }
  return false;
}

}  // namespace

std::optional<Distillation> distillation_named_in(std::string_view text) {
  Words words = words_of(text);
  for (std::string& word : words) word = ascii_lowercase(word);
  const auto is_mentioned = [text](const char* letters) { return mentions(text, letters); };
  const auto is_a_word = [&words](const char* word) { return std::ranges::count(words, word) > 0; };

  if (const std::optional<int64_t> steps = steps_in(words)) return Distillation{*steps};
  if (is_mentioned("lightx2v") || is_mentioned("stepdistill")) return Distillation{kUsualSteps};
  constexpr std::array kMethods{"causvid", "accvid", "fusionx", "fastwan", "selfforcing", "rapidaio"};
  if (says_distilled(words) || std::ranges::any_of(kMethods, is_mentioned) || is_a_word("rcm") || is_a_word("dmd"))
    return Distillation{kAmpleSteps};
  if (is_a_word("lightning") || is_a_word("turbo")) return Distillation{kUsualSteps, true};
  return std::nullopt;
}

}  // namespace mutoscope
