#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>
#include "engine/inputs.h"
#include "engine/planner.h"
#include "engine/recipe.h"
#include "text/token_ids.h"

namespace mutoscope {

// A prompt as token ids, or as what the text encoder makes of them.
struct Prompt {
  TokenIds ids;
  Tensor embeddings;    // [tokens, ...] on the host
  int64_t padding = 0;  // The model's text has this many places more than there are tokens.
};

// How a family reads its prompts.
struct PromptFormat {
  std::string (*clean)(std::string_view text);
  int64_t most_tokens;
  // Reads the embeddings that --inputs has as NAME_embeds, where the name is "prompt" or "negative_prompt".
  std::function<Prompt(const std::string& name)> read_embeddings;
  // Only a job that has a pass for the negative prompt sets this, to the model's own.
  std::optional<std::string> negative_prompt;
};

// Gives the request's prompt, then its negative one if there is a pass for that, and then its changes. The request gets
// the negative prompt that is used.
std::vector<Prompt> read_prompts(Request& request, const Inputs& inputs, const PromptFormat& format,
                                 const JobContext& context);

struct TextEncoder {
  AnyNetwork& (*network)(Networks& networks);
  std::vector<Tensor> (*encode)(Networks& networks, const std::vector<TokenIds>& texts, const ProgressSink& progress);
};

TextEncoder t5_encoder();

// Gives embeddings to the prompts that have none. Progress runs to 1.
void encode_prompts_with(const TextEncoder& encoder, std::vector<Prompt>& prompts, Networks& networks,
                         const ProgressSink& progress);
// The same with placeholders, which adds the encoder to the plan if it is needed.
std::vector<Prompt> plan_prompts(const TextEncoder& encoder, std::vector<Prompt> prompts, Planner& planner);

// Both throw an InputError unless the model's encoder can read the prompts. T5 must also give rows of this width.
void check_vocabulary(const TokenIds& ids, int64_t vocabulary, const ModelFolder& model);
void check_t5(const std::vector<Prompt>& prompts, const ModelFolder& model, int64_t width);

int64_t bytes_of(const std::vector<Prompt>& prompts);

}  // namespace mutoscope
