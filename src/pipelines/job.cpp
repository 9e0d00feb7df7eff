#include "pipelines/job.h"

#include <algorithm>

#include "core/text.h"
#include "models/wan/transformer.h"
#include "mutoscope/error.h"
#include "text/prompt.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr size_t kLongestPrompt = size_t{1} << 20;

std::map<std::string, StoredTensor> read_inputs(const std::string& path) {
  if (path.empty()) return {};
  const File file = File::open(path);
  auto tensors = read_safetensors(file).tensors;
  constexpr std::string_view kKnown = ". --inputs takes noise, prompt_embeds and negative_prompt_embeds";
  if (tensors.empty()) file.refuse(concat("holds no tensors", kKnown));
  for (const auto& [name, tensor] : tensors) {
    if (name != "noise" && name != "prompt_embeds" && name != "negative_prompt_embeds") {
      file.refuse(concat("holds ", quote(name), ", which this model can't use", kKnown));
    }
  }
  return tensors;
}

// Trailing rows of zeros become padding, which costs nothing.
Prompt given_prompt(const StoredTensor& stored, const std::string& name, int64_t width) {
  const Tensor rows = convert(given_tensor(stored, name, {-1, width}), DType::f32);
  int64_t tokens = rows.size(0);
  while (tokens > 0 && std::ranges::all_of(rows[tokens - 1].floats(), [](float value) { return value == 0; })) --tokens;
  return {.embeddings = rows.slice(0, 0, tokens), .padding = rows.size(0) - tokens};
}

}  // namespace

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

Job JobReader::read(const Request& request, bool only_to_plan, const NoteSink& note) {
  Job job{.settings = resolve_settings(request, model_, note)};
  const auto inputs = read_inputs(request.inputs);
  if (inputs.contains("noise")) job.noise = given_tensor(inputs.at("noise"), "noise", job.settings.latents);

  const auto add_prompt = [&](const std::string& text, const char* flag, const std::string& name) {
    if (inputs.contains(name)) {
      job.prompts.push_back(given_prompt(inputs.at(name), name, model_.transformer(Expert::high_noise).text_width));
    } else if (only_to_plan && !(model_.folder() / "tokenizer").has("tokenizer.json")) {
      job.prompts.push_back({.ids = TokenIds(wan::kTextLength)});
    } else {
      job.prompts.push_back(tokenize(text, flag, note));
    }
  };
  add_prompt(request.prompt, "the prompt", "prompt_embeds");
  if (job.settings.is_guided()) add_prompt(request.negative_prompt, "the negative prompt", "negative_prompt_embeds");
  check_that_parts_fit(job);
  return job;
}

Prompt JobReader::tokenize(const std::string& text, const char* flag, const NoteSink& note) {
  if (text.size() > kLongestPrompt) throw InputError(concat(flag, " is over a megabyte long. Shorten it"));
  if (!unicode::is_valid(text)) throw InputError(concat(flag, " is not valid UTF-8. Convert it to that encoding"));
  if (!tokenizer_) tokenizer_.emplace(model_.folder() / "tokenizer");
  auto [ids, dropped] = tokenizer_->encode(clean_prompt(text), wan::kTextLength);
  if (dropped > 0)
    note(concat(flag, " is cut to the model's ", wan::kTextLength, " tokens; the last ", dropped, " are dropped"));
  const int64_t padding = wan::kTextLength - std::ssize(ids);
  return {.ids = std::move(ids), .padding = padding};
}

void JobReader::check_that_parts_fit(const Job& job) const {
  const auto require = [this](bool holds, std::string_view parts, const std::string& how) {
    if (holds) return;
    throw InputError(concat(model_.folder().path(), ": its ", parts, " belong to different models: ", how,
                            ". Download the model again, whole"));
  };
  const wan::TransformerConfig first = model_.transformer(Expert::high_noise);
  const wan::TransformerConfig second = model_.transformer(Expert::low_noise);
  require(first.channels == second.channels && first.patch == second.patch && first.text_width == second.text_width,
          "transformer and transformer_2", "their inputs differ");
  if (job.settings.request.decode) {
    const int64_t channels = model_.vae().channels;
    require(channels == first.channels, "transformer and vae",
            concat("they have ", first.channels, " and ", channels, " latent channels"));
  }
  for (const Prompt& prompt : job.prompts) {
    if (prompt.embeddings) continue;
    const T5Config text = model_.text_encoder();
    require(text.width == first.text_width, "text_encoder and transformer",
            concat("their text widths are ", text.width, " and ", first.text_width));
    for (const int64_t id : prompt.ids) {
      require(id < text.vocabulary, "tokenizer and text_encoder",
              concat("there is no token ", id, " among ", text.vocabulary));
    }
  }
}

}  // namespace mutoscope
