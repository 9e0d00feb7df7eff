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

// A prompt is held as token ids, or as the text encoder's embeddings of them.
struct Prompt {
  TokenIds ids;
  Tensor embeddings;    // [tokens, ...] on the host
  int64_t padding = 0;  // The model's text is longer than the prompt by this many tokens.
};

// A PromptFormat says how a family reads its prompts.
struct PromptFormat {
  std::string (*clean)(std::string_view text);
  int64_t most_tokens;
  // The callback reads NAME_embeds from --inputs, where NAME is "prompt" or "negative_prompt".
  std::function<Prompt(const std::string& name)> read_embeddings;
  // This is the model's default negative prompt. Only a job that has a pass for the negative prompt sets it.
  std::optional<std::string> negative_prompt;
  // Every prompt starts with exactly one of this token, whether or not the tokenizer adds it.
  std::optional<int64_t> first_token;
};

// The text is checked, cleaned and cut to the format's length. `what` names it in messages.
TokenIds tokens_of(const std::string& text, const std::string& what, const PromptFormat& format,
                   const JobContext& context);

// The result has the request's prompt, then its negative prompt if there is a pass for that, then its prompt changes.
// The request records the negative prompt that is used.
std::vector<Prompt> read_prompts(Request& request, const Inputs& inputs, const PromptFormat& format,
                                 const JobContext& context);

struct TextEncoder {
  AnyNetwork& (*network)(Networks& networks);
  std::vector<Tensor> (*encode)(Networks& networks, const std::vector<TokenIds>& texts, const ProgressSink& progress);
};

TextEncoder t5_encoder();

// Only prompts that lack embeddings are encoded. Progress runs to 1.
void encode_prompts_with(const TextEncoder& encoder, std::vector<Prompt>& prompts, Networks& networks,
                         const ProgressSink& progress);
// `plan_prompts` encodes with placeholders, and adds the encoder to the plan if any prompt needs it.
std::vector<Prompt> plan_prompts(const TextEncoder& encoder, std::vector<Prompt> prompts, Planner& planner);

// Both checks throw an InputError unless the model's encoder can read the prompts. T5's width must also be `width`.
void check_vocabulary(const TokenIds& ids, int64_t vocabulary, const ModelFolder& model);
void check_t5(const std::vector<Prompt>& prompts, const ModelFolder& model, int64_t width);

int64_t bytes_of(const std::vector<Prompt>& prompts);

}  // namespace mutoscope
