#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace mutoscope {

struct TokenRule {
  double temperature = 1;  // 0 takes the likeliest
  int64_t top_k = 0;       // 0 for all
  double top_p = 1;
};

struct Candidate {
  int64_t token;
  double probability;
};

// What transformers' temperature, top-k and top-p leave, in that order, from the likeliest down. No logit is NaN.
std::vector<Candidate> candidates_of(std::span<const float> logits, const TokenRule& rule);
// `chance` is from 0 to 1.
int64_t draw(std::span<const Candidate> candidates, double chance);

}  // namespace mutoscope
