#pragma once

#include <map>

#include "engine/recipe.h"
#include "formats/safetensors.h"
#include "text/tokenizer.h"

// What a job starts from: prompts, and the tensors of --inputs.
namespace mutoscope {

using Inputs = std::map<std::string, StoredTensor>;

// None for an empty path. Refuses any tensor that is not `known`.
Inputs read_inputs(const std::string& path, const std::vector<std::string>& known);
// Checks a tensor that a user gives, where a size of -1 is free, and returns a view.
Tensor checked_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape);
// The same for one with a batch axis of 1 in front, which the view lacks.
Tensor given_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape);

class PromptReader {
 public:
  using Cleaner = std::string (*)(std::string_view);

  PromptReader(const ModelFolder& model, Cleaner clean) : model_(model), clean_(clean) {}

  // `what` is how messages call the text. Without a tokenizer, a prompt that is only planned for is the longest.
  TokenIds read(const std::string& text, const std::string& what, int64_t most_tokens, bool only_to_plan,
                const NoteSink& note);
  int64_t held_bytes() const { return tokenizer_ != nullptr ? tokenizer_->held_bytes() : 0; }

 private:
  const ModelFolder& model_;
  Cleaner clean_;
  const Tokenizer* tokenizer_ = nullptr;  // until a prompt needs it
};

void check_vocabulary(const TokenIds& ids, int64_t vocabulary, const ModelFolder& model);

}  // namespace mutoscope
