#pragma once

#include "engine/rank_context.h"
#include "sampling/tokens.h"
#include "text/token_ids.h"

namespace mutoscope {

// Whatever is left unset comes from the model's generation_config.json.
struct RewriteRequest {
  std::string prompt;
  bool raw = false;  // continues the prompt as it is, with no chat template
  int64_t max_tokens = 512;
  std::optional<double> temperature;
  std::optional<int64_t> top_k;
  std::optional<double> top_p;
  uint64_t seed = 42;
  std::string trace;  // a safetensors file for the tokens and their logits
  bool only_to_plan = false;
};

struct Rewritten {
  std::string text;  // valid UTF-8
  int64_t prompt_tokens = 0;
  TokenIds tokens;
  TokenRule rule;
  Report report;  // `seconds.text` is for reading the prompt, and `seconds.decode` for the later tokens
};

// Expands a short prompt into the long description that video models were trained on. `options.model` is a Qwen3 or
// Qwen3-MoE folder, whose weights are gone again when this returns.
Rewritten rewrite_prompt(const Options& options, const Launch& launch, const RewriteRequest& request,
                         const Observer& observer);

}  // namespace mutoscope
