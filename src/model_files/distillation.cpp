#include "model_files/distillation.h"

#include <algorithm>
#include <array>

#include "core/text.h"
#include "model_files/labels.h"

namespace mutoscope {
namespace {

using Words = std::vector<std::string>;

// The distillations from lightx2v, which are the most used, take this many steps.
constexpr int64_t kUsualSteps = 4;
// Other distillations take from 3 to 10 steps, and too many do less harm than too few.
constexpr int64_t kAmpleSteps = 8;

// A version such as "2.3" stays one word, so that its last digit is not taken for a count.
Words lower_words_of(std::string text) {
  for (size_t i = 1; i + 1 < text.size(); ++i) {
    if (text[i] == '.' && is_number({&text[i - 1], 1}) && is_number({&text[i + 1], 1})) text[i] = 'p';
  }
  Words words = words_of(text);
  for (std::string& word : words) word = ascii_lowercase(word);
  return words;
}

// A step count looks like "4steps" or "4-step". In "v2_1_step" and "epoch_4_step_1200" the numbers count other things.
std::optional<int64_t> steps_in(const Words& words) {
  constexpr auto kCounts = std::to_array<std::pair<const char*, int64_t>>(
      {{"1", 1}, {"2", 2}, {"3", 3}, {"4", 4}, {"four", 4}, {"5", 5}, {"6", 6}, {"8", 8}});
  for (size_t i = 0; i < words.size(); ++i) {
    const bool stands_alone = i + 1 < words.size() && (i + 2 == words.size() || !is_number(words[i + 2]));
    const bool follows_a_number = i > 0 && is_number({&words[i - 1].back(), 1});
    for (const auto& [count, steps] : kCounts) {
      const bool may_be_a_version = follows_a_number && steps < kUsualSteps;
      for (const char* unit : {"step", "steps"}) {
        if (words[i] == concat(count, unit) ||
            (stands_alone && !may_be_a_version && words[i] == count && words[i + 1] == unit))
          return steps;
      }
    }
  }
  return std::nullopt;
}

bool says_distilled(const Words& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    const bool is_denied = i > 0 && std::ranges::count(std::array{"non", "no", "not", "de", "un"}, words[i - 1]) > 0;
    if (has_word_starting(words[i], "distil") && !has_word_starting(words[i], "distiller") && !is_denied) return true;
  }
  return false;
}

}  // namespace

std::optional<Distillation> distillation_named_in(std::string_view text) {
  const Words words = lower_words_of(std::string(text));
  const auto is_a_word = [&words](const char* word) { return std::ranges::count(words, word) > 0; };
  const auto opens_a_word = [text](const char* letters) { return has_word_starting(text, letters); };
  const bool is_usual = mentions(text, "lightx2v") || mentions(text, "stepdistill");
  const bool is_another =
      says_distilled(words) || mentions(text, "selfforcing") || mentions(text, "rapidaio") ||
      std::ranges::any_of(std::array{"causvid", "accvid", "fusionx", "fusionix", "fastwan"}, opens_a_word) ||
      is_a_word("rcm") || is_a_word("dmd");

  // The two-step is also a dance, so such a name may be the LoRA's subject.
  if (const std::optional<int64_t> steps = steps_in(words))
    return Distillation{*steps, *steps <= 2 && !is_usual && !is_another};
  if (is_usual) return Distillation{kUsualSteps};
  if (is_another) return Distillation{kAmpleSteps};
  if (is_a_word("lightning") || is_a_word("turbo")) return Distillation{kUsualSteps, true};
  return std::nullopt;
}

}  // namespace mutoscope
