#include "families/wan/expert_names.h"

#include <algorithm>
#include <array>
#include <set>
#include "core/text.h"
#include "model_files/labels.h"

namespace mutoscope::wan {
namespace {

// A technical word is one that may follow an expert's name: a version, a size, a type or a file extension.
bool is_technical(const std::string& word) {
  constexpr std::array kWords{"lora",        "loras", "model", "expert", "rank", "epoch", "final", "lightning",
                              "lighting",    "wan",   "kj",    "comfy",  "fp",   "and",   "to",    "distill",
                              "safetensors", "gguf",  "pt",    "pth",    "bin",  "ckpt",  "high",  "low"};
  return word.empty() || word.find_first_of("0123456789") != std::string::npos || std::ranges::count(kWords, word) > 0;
}

// A measure is a word that forms a phrase with a "high" or "low" before it, such as "vram" in "HIGH-low-vram".
bool is_a_measure(const std::string& word) {
  constexpr std::array kWords{"vram", "ram", "mem", "cfg", "res", "quality", "angle", "poly", "step", "steps"};
  return std::ranges::count(kWords, word) > 0;
}

bool has_small_letters(const std::string& word) {
  return std::ranges::any_of(word, [](char c) { return c >= 'a' && c <= 'z'; });
}

}  // namespace

std::optional<Expert> expert_named_in(std::string_view path) {
  const std::vector<std::string> words = words_of(path);
  const auto word_at = [&words](size_t i) { return i < words.size() ? ascii_lowercase(words[i]) : ""; };
  std::set<Expert> with_noise;
  std::set<Expert> bare;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string word = word_at(i);
    const std::string next = word_at(i + 1);
    for (const auto& [level, expert] : {std::pair("high", Expert::high_noise), {"low", Expert::low_noise}}) {
      if (has_word_starting(word, concat(level, "noise"))) with_noise.insert(expert);
      // A number after "step" counts training steps.
      if (word != level || (is_a_measure(next) && !(next == "step" && is_number(word_at(i + 2))))) continue;
      // In "low_high_noise", both words share one "noise".
      const bool is_first_of_two = next == "high" || next == "low";
      if (word_at(i + (is_first_of_two ? 2 : 1)).starts_with("noise")) with_noise.insert(expert);
      const bool stands_out =
          !has_small_letters(words[i]) && !next.empty() && (i > 0 || has_small_letters(words[i + 1]));
      if (stands_out || is_technical(next)) bare.insert(expert);
    }
  }
  const std::set<Expert>& named = with_noise.empty() ? bare : with_noise;
  return named.size() == 1 ? std::optional(*named.begin()) : std::nullopt;
}

}  // namespace mutoscope::wan
