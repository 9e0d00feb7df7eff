#pragma once

#include "engine/recipe.h"
#include "text/token_ids.h"

namespace mutoscope {

// A prompt as token ids, or as the embeddings that T5 makes of them.
struct T5Prompt {
  TokenIds ids;
  Tensor embeddings;    // f32 [tokens, text width] on the host
  int64_t padding = 0;  // rows of zeros that follow the tokens
};

// Gives embeddings to those that have none.
void encode_with_t5(std::vector<T5Prompt>& prompts, Networks& networks, const ProgressSink& progress);
// The same with placeholders, which adds the encoder to the plan if it is needed.
std::vector<T5Prompt> plan_t5(std::vector<T5Prompt> prompts, Planner& planner);
// Throws an InputError unless the model's encoder can read the prompts and gives rows of this width.
void check_t5(const std::vector<T5Prompt>& prompts, const ModelFolder& model, int64_t width);
int64_t bytes_of(const std::vector<T5Prompt>& prompts);

}  // namespace mutoscope
