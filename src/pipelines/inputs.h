#pragma once

#include <map>
#include <optional>

#include "formats/safetensors.h"
#include "pipelines/recipe.h"
#include "text/tokenizer.h"

// What a job starts from: prompts, and the tensors of --inputs.
namespace mutoscope {

using Inputs = std::map<std::string, StoredTensor>;

// None for an empty path. Refuses any tensor that is not `known`.
Inputs read_inputs(const std::string& path, const std::vector<std::string>& known);
// Checks a tensor [1, ...] that a user gives, where a size of -1 is free, and returns a view without the batch axis.
Tensor given_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape);

// It keeps the tokenizer, which is slow to read.
class PromptReader {
 public:
  using Cleaner = std::string (*)(std::string_view);

  PromptReader(const ModelFolder& model, int64_t most_tokens, Cleaner clean)
      : model_(model), most_tokens_(most_tokens), clean_(clean) {}

  // `what` is how messages call the text. Without a tokenizer, a prompt that is only planned for is the longest.
  TokenIds read(const std::string& text, const char* what, bool only_to_plan, const NoteSink& note);
  // The most that reading the tokenizer has taken, which the allocator may well keep.
  int64_t held_bytes() const { return held_bytes_; }
  void check_vocabulary(const TokenIds& ids, int64_t vocabulary) const;

 private:
  const ModelFolder& model_;
  int64_t most_tokens_;
  Cleaner clean_;
  std::optional<Tokenizer> tokenizer_;
  int64_t held_bytes_ = 0;
};

}  // namespace mutoscope
