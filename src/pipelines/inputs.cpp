#include "pipelines/inputs.h"

#include <algorithm>

#include "core/text.h"
#include "mutoscope/error.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr size_t kLongestPrompt = size_t{1} << 20;
constexpr int64_t kBytesPerByteOfTokenizer = 7;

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

Tensor given_tensor(const StoredTensor& stored, const std::string& name, const Shape& shape) {
  Shape wanted = shape;
  wanted.insert(wanted.begin(), 1);
  const auto fits = [](int64_t size, int64_t wanted_size) { return wanted_size < 0 ? size > 0 : size == wanted_size; };
  if (!std::ranges::equal(stored.shape, wanted, fits)) {
    std::string described;
    for (const int64_t size : shape) described += size < 0 ? ", any" : concat(", ", size);
    stored.file.refuse(concat(quote(name), " has the shape ", to_string(stored.shape),
                              ", but this model and size need [1", described, "]"));
  }
  if (!is_compute_type(stored.dtype) && stored.dtype != DType::f64) {
    stored.file.refuse(concat(quote(name), " is ", name_of(stored.dtype), ", but must be f32, f16 or bf16"));
  }
  if (!all_finite(stored.view())) stored.file.refuse(concat(quote(name), " holds NaN or infinity"));
  return stored.view()[0];
}

TokenIds PromptReader::read(const std::string& text, const char* what, bool only_to_plan, const NoteSink& note) {
  const Folder folder = model_.folder() / "tokenizer";
  if (only_to_plan && !folder.has("tokenizer.json")) return TokenIds(most_tokens_);
  if (text.size() > kLongestPrompt) throw InputError(concat(what, " is over a megabyte long. Shorten it"));
  if (!unicode::is_valid(text)) throw InputError(concat(what, " is not valid UTF-8. Convert it to that encoding"));
  if (!tokenizer_) {
    tokenizer_.emplace(folder);
    held_bytes_ = kBytesPerByteOfTokenizer * std::ssize(folder.open("tokenizer.json").contents());
  }
  auto [ids, dropped] = tokenizer_->encode(clean_(text), most_tokens_);
  if (ids.empty())
    throw InputError(concat(what, " has no tokens, and ", folder.path(), " adds none. Check tokenizer.json"));
  if (dropped > 0)
    note(concat(what, " is cut to the model's ", most_tokens_, " tokens; the last ", dropped, " are dropped"));
  return ids;
}

void PromptReader::check_vocabulary(const TokenIds& ids, int64_t vocabulary) const {
  const int64_t largest = std::ranges::max(ids);
  model_.require_fit(largest < vocabulary, "tokenizer and text_encoder",
                     concat("there is no token ", largest, " among ", vocabulary));
}

}  // namespace mutoscope
