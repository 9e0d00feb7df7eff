#include "engine/prompts.h"

#include <algorithm>
#include "text/t5.h"
#include "text/tokenizer.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr size_t kLongestPrompt = size_t{1} << 20;

}  // namespace

TokenIds tokens_of(const std::string& text, const std::string& what, const PromptFormat& format,
                   const JobContext& context) {
  if (context.only_to_plan && !context.model.has_tokenizer()) return TokenIds(format.most_tokens);
  if (text.size() > kLongestPrompt) throw InputError(concat(what, " is over a megabyte long. Shorten it"));
  if (!unicode::is_valid(text)) throw InputError(concat(what, " is not valid UTF-8. Convert it to that encoding"));
  const Tokenizer& tokenizer = context.model.tokenizer();
  const std::string cleaned = format.clean(text);
  if (cleaned.empty() && text.find_first_not_of(" \t\r\n") != std::string::npos)
    context.note(concat("nothing is left of ", what, " once it is cleaned as the model's captions were"));
  auto [ids, dropped] = tokenizer.encode(cleaned, format.most_tokens);
  if (format.first_token) {
    ids.erase(ids.begin(), std::ranges::find_if(ids, [&](int64_t id) { return id != format.first_token; }));
    ids.insert(ids.begin(), *format.first_token);
    if (std::ssize(ids) > format.most_tokens) {
      ids.pop_back();
      ++dropped;
    }
  }
  if (ids.empty()) throw InputError(concat(what, " has no tokens, and the tokenizer adds none. Check tokenizer.json"));
  if (dropped > 0)
    context.note(
        concat(what, " is cut to the model's ", format.most_tokens, " tokens; the last ", dropped, " are dropped"));
  return ids;
}

std::vector<Prompt> read_prompts(Request& request, const Inputs& inputs, const PromptFormat& format,
                                 const JobContext& context) {
  const auto from_text = [&](const std::string& text, const std::string& what) -> Prompt {
    const TokenIds ids = tokens_of(text, what, format, context);
    return {.ids = ids, .padding = format.most_tokens - std::ssize(ids)};
  };
  const auto read = [&](const std::string& text, const std::string& what, const std::string& name) {
    if (inputs.contains(name + "_embeds")) return format.read_embeddings(name);
    if (const auto mask = inputs.find(name + "_attention_mask"); mask != inputs.end())
      mask->second.file.refuse(concat("holds ", quote(mask->first), " without ", name, "_embeds"));
    return from_text(text, what);
  };

  std::vector prompts{read(request.prompt, "the prompt", "prompt")};
  if (format.negative_prompt) {
    if (!request.negative_prompt && !inputs.contains("negative_prompt_embeds"))
      request.negative_prompt = format.negative_prompt;
    prompts.push_back(read(request.negative_prompt.value_or(""), "the negative prompt", "negative_prompt"));
  }
  for (const auto& [frame, text] : request.prompt_changes)
    prompts.push_back(from_text(text, concat("the prompt at frame ", frame)));
  return prompts;
}

TextEncoder t5_encoder() {
  return {[](Networks& networks) -> AnyNetwork& { return networks.get<T5Encoder>("text_encoder"); },
          [](Networks& networks, const std::vector<TokenIds>& texts, const ProgressSink& progress) {
            return networks.get<T5Encoder>("text_encoder").model.encode(texts, progress);
          }};
}

void encode_prompts_with(const TextEncoder& encoder, std::vector<Prompt>& prompts, Networks& networks,
                         const ProgressSink& progress) {
  std::vector<TokenIds> texts;
  for (const Prompt& prompt : prompts) {
    if (!prompt.embeddings) texts.push_back(prompt.ids);
  }
  if (texts.empty()) return;
  progress(0);
  const std::vector<Tensor> embeddings = networks.prompt_cache().get(
      texts, networks.ranks().everyone(), [&] { return encoder.encode(networks, texts, progress); });
  for (auto next = embeddings.begin(); Prompt& prompt : prompts) {
    if (!prompt.embeddings) prompt.embeddings = *next++;
  }
}

std::vector<Prompt> plan_prompts(const TextEncoder& encoder, std::vector<Prompt> prompts, Planner& planner) {
  encode_prompts_with(encoder, prompts, planner.networks(), Planner::ignore);
  if (const Work work = planner.take_work(); work.flops > 0)
    planner.record(encoder.network(planner.networks()), work, bytes_of(prompts));
  return prompts;
}

void check_vocabulary(const TokenIds& ids, int64_t vocabulary, const ModelFolder& model) {
  const int64_t largest = std::ranges::max(ids);
  model.require_fit(largest < vocabulary, "tokenizer and text_encoder",
                    concat("there is no token ", largest, " among ", vocabulary));
}

void check_t5(const std::vector<Prompt>& prompts, const ModelFolder& model, int64_t width) {
  for (const Prompt& prompt : prompts) {
    if (prompt.embeddings) continue;
    const T5Config text = T5Config::read(model.config("text_encoder"));
    model.require_fit(text.width == width, "text_encoder and transformer",
                      concat("their text widths are ", text.width, " and ", width));
    check_vocabulary(prompt.ids, text.vocabulary, model);
  }
}

int64_t bytes_of(const std::vector<Prompt>& prompts) {
  int64_t total = 0;
  for (const Prompt& prompt : prompts) total += prompt.embeddings.bytes();
  return total;
}

}  // namespace mutoscope
