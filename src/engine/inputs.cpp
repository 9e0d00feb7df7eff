#include "engine/inputs.h"

#include <algorithm>

#include "core/text.h"
#include "mutoscope/error.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr size_t kLongestPrompt = size_t{1} << 20;

}  // namespace

Inputs read_inputs(const std::string& path, const std::vector<std::string>& known) {
  if (path.empty()) return {};
  const File file = File::open(path);
  Inputs tensors = read_safetensors(file).tensors;
  std::string remedy = ". --inputs takes " + known[0];
  for (size_t i = 1; i < known.size(); ++i) remedy += (i + 1 < known.size() ? ", " : " and ") + known[i];
  if (tensors.empty()) file.refuse("holds no tensors" + remedy);
  for (const auto& [name, tensor] : tensors) {
    if (std::ranges::count(known, name) == 0)
      file.refuse(concat("holds ", quote(name), ", which this model can't use", remedy));
  }
  return tensors;
}

Tensor checked_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape) {
  const auto fits = [](int64_t size, int64_t wanted_size) { return wanted_size < 0 ? size > 0 : size == wanted_size; };
  if (!std::ranges::equal(stored.shape, shape, fits)) {
    std::string described;
    for (const int64_t size : shape) described += size < 0 ? ", any" : concat(", ", size);
    stored.file.refuse(concat(quote(name), " has the shape ", to_string(stored.shape),
                              ", but this model and size need [", described.substr(2), "]"));
  }
  if (!is_compute_type(stored.dtype) && stored.dtype != DType::f64) {
    stored.file.refuse(concat(quote(name), " is ", name_of(stored.dtype), ", but must be f32, f16 or bf16"));
  }
  if (!all_finite(stored.view())) stored.file.refuse(concat(quote(name), " holds NaN or infinity"));
  stored.finish_reading();
  return stored.view();
}

Tensor given_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape) {
  Shape batched = shape;
  batched.insert(batched.begin(), 1);
  return checked_tensor(stored, name, batched)[0];
}

TokenIds PromptReader::read(const std::string& text, const std::string& what, int64_t most_tokens, bool only_to_plan,
                            const NoteSink& note) {
  if (only_to_plan && !model_.has_tokenizer()) return TokenIds(most_tokens);
  if (text.size() > kLongestPrompt) throw InputError(concat(what, " is over a megabyte long. Shorten it"));
  if (!unicode::is_valid(text)) throw InputError(concat(what, " is not valid UTF-8. Convert it to that encoding"));
  tokenizer_ = &model_.tokenizer();
  const std::string cleaned = clean_(text);
  if (cleaned.empty() && text.find_first_not_of(" \t\r\n") != std::string::npos)
    note(concat("nothing is left of ", what, " once it is cleaned as the model's captions were"));
  auto [ids, dropped] = tokenizer_->encode(cleaned, most_tokens);
  if (ids.empty()) throw InputError(concat(what, " has no tokens, and the tokenizer adds none. Check tokenizer.json"));
  if (dropped > 0)
    note(concat(what, " is cut to the model's ", most_tokens, " tokens; the last ", dropped, " are dropped"));
  return ids;
}

void check_vocabulary(const TokenIds& ids, int64_t vocabulary, const ModelFolder& model) {
  const int64_t largest = std::ranges::max(ids);
  model.require_fit(largest < vocabulary, "tokenizer and text_encoder",
                    concat("there is no token ", largest, " among ", vocabulary));
}

}  // namespace mutoscope
