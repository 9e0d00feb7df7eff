#include "sampling/tokens.h"

#include <algorithm>
#include <cmath>

namespace mutoscope {
namespace {

void normalize(std::vector<Candidate>& candidates) {
  double total = 0;
  for (const Candidate& one : candidates) total += one.probability;
  for (Candidate& one : candidates) one.probability /= total;
}

}  // namespace

std::vector<Candidate> candidates_of(std::span<const float> logits, const TokenRule& rule) {
  const auto best = std::ranges::max_element(logits);
  if (rule.temperature == 0) return {{best - logits.begin(), 1}};

  // Ties with the last of the top k stay in.
  std::vector<float> top(rule.top_k == 0 ? logits.size() : std::min<size_t>(rule.top_k, logits.size()));
  std::ranges::partial_sort_copy(logits, top, std::greater());
  std::vector<Candidate> candidates;
  for (int64_t token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] >= top.back())
      candidates.push_back({token, std::exp((logits[token] - *best) / rule.temperature)});
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::probability);
  normalize(candidates);

  size_t kept = 1;
  for (double sum = candidates[0].probability; kept < candidates.size() && sum < rule.top_p; ++kept)
    sum += candidates[kept].probability;
  candidates.resize(kept);
  normalize(candidates);
  return candidates;
}

int64_t draw(std::span<const Candidate> candidates, double chance) {
  for (const auto& [token, probability] : candidates) {
    chance -= probability;
    if (chance < 0) return token;
  }
  return candidates[0].token;
}

}  // namespace mutoscope
