#pragma once

#include <memory>
#include "engine/rank_context.h"
#include "sampling/tokens.h"
#include "text/token_ids.h"

namespace mutoscope {

constexpr int64_t kUsualMaxTokens = 512;

struct RewriteMode {
  bool raw = false;   // The model continues the prompt as it is, with no chat template.
  std::string trace;  // The tokens and their logits go to this safetensors file.
  bool only_to_plan = false;
};

struct Rewritten {
  std::string text;  // The text is valid UTF-8.
  int64_t prompt_tokens = 0;
  TokenIds tokens;
  TokenRule rule;
  Report report;  // `seconds.text` times the reading of the prompt, and `seconds.decode` times the later tokens.
};

// The rewriter has one pass, so all ranks share its weights. They make this call together.
std::shared_ptr<RankContext> context_for_rewriter(const Options& options, const Launch& launch);

// `rewrite_prompt` expands the request's prompt into the long description that video models were trained on.
// `request.rewriter` is a local Qwen3 or Qwen3-MoE folder, whose weights are unloaded before the call returns.
// `options` only says where the rewriter runs.
Rewritten rewrite_prompt(const Options& options, RankContext& context, const Request& request, const RewriteMode& mode,
                         const Observer& observer);

}  // namespace mutoscope
