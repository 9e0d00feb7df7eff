#pragma once

#include <optional>
#include <vector>

#include "formats/safetensors.h"
#include "pipelines/settings.h"
#include "text/tokenizer.h"

namespace mutoscope {

// A prompt as token ids, or as the embeddings that they become.
struct Prompt {
  TokenIds ids;
  Tensor embeddings;    // f32 [tokens, text width] on the host
  int64_t padding = 0;  // rows of zeros that follow the tokens
};

// All that a run starts from, checked against the model.
struct Job {
  Settings settings;
  std::vector<Prompt> prompts;  // the prompt and, with guidance, the negative one
  Tensor noise;                 // a view of the one in --inputs, if any
};

// Turns requests into jobs. It keeps the tokenizer, which is slow to read.
class JobReader {
 public:
  explicit JobReader(const ModelFolder& model) : model_(model) {}

  // A job that is only to be planned can do without a tokenizer, and then assumes the longest prompts.
  Job read(const Request& request, bool only_to_plan, const NoteSink& note);

 private:
  Prompt tokenize(const std::string& text, const char* flag, const NoteSink& note);
  void check_that_parts_fit(const Job& job) const;

  const ModelFolder& model_;
  std::optional<Tokenizer> tokenizer_;
};

// Checks a tensor [1, ...] that a user gives, where a size of -1 is free, and returns a view without the batch axis.
Tensor given_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape);

}  // namespace mutoscope
