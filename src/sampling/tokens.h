#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace mutoscope {

struct TokenRule {
  double temperature = 1;  // A temperature of 0 takes the likeliest token.
  int64_t top_k = 0;       // A `top_k` of 0 keeps all tokens.
  double top_p = 1;
};

struct Candidate {
  int64_t token;
  double probability;
};

// The result holds the tokens that remain after temperature, top-k and top-p, applied in that order as in transformers.
// The likeliest comes first. No logit may be NaN.
std::vector<Candidate> candidates_of(std::span<const float> logits, const TokenRule& rule);
// `chance` is from 0 to 1.
int64_t draw(std::span<const Candidate> candidates, double chance);

}  // namespace mutoscope
