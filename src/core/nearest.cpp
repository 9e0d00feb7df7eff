#include "core/nearest.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/text.h"

namespace mutoscope {
namespace {

std::string without_separators(std::string_view word) {
  std::string letters = ascii_lowercase(std::string(word));
  std::erase_if(letters, [](char c) { return c == '-' || c == '_' || c == '.' || c == ' '; });
  return letters;
}

// A slip adds, drops or changes one letter, or swaps two neighbours.
size_t slips_between(std::string_view a, std::string_view b) {
  std::vector<size_t> before_last(b.size() + 1);
  std::vector<size_t> last(b.size() + 1);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    before_last.swap(last);
    last.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      row[j] = std::min({last[j] + 1, row[j - 1] + 1, last[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = std::min(row[j], before_last[j - 2] + 1);
    }
  }
  return row.back();
}

// The result is the place in the header's list, and then a measure that breaks ties. Less is closer.
std::optional<std::pair<int, size_t>> closeness(const std::string& word, const std::string& candidate) {
  const size_t allowed = std::min<size_t>(word.size() / 3, 3);
  if (word.size() > candidate.size() + allowed) return std::nullopt;
  const size_t slips = slips_between(word, candidate);
  if (slips <= std::min<size_t>(allowed, 1)) return std::pair(1, slips);
  if (word.size() >= 2 && candidate.starts_with(word)) return std::pair(2, candidate.size());
  if (slips <= allowed) return std::pair(3, slips);
  if (word.size() >= 3 && candidate.find(word) != std::string::npos) return std::pair(4, candidate.size());
  return std::nullopt;
}

}  // namespace

std::optional<std::string> nearest(std::string_view word, const std::vector<std::string>& candidates) {
  const std::string letters = without_separators(word);
  if (letters.empty()) return std::nullopt;
  std::optional<std::string> best;
  std::pair<int, size_t> best_closeness;
  for (const std::string& candidate : candidates) {
    const auto own = closeness(letters, without_separators(candidate));
    if (!own || (best && *own >= best_closeness)) continue;
    best = candidate;
    best_closeness = *own;
  }
  return best;
}

std::string did_you_mean(std::string_view word, const std::vector<std::string>& candidates) {
  const std::optional<std::string> meant = nearest(word, candidates);
  return meant ? concat(". Did you mean ", *meant, "? ") : ". ";
}

}  // namespace mutoscope
