#include "engine/t5_prompts.h"

#include "core/text.h"
#include "engine/inputs.h"
#include "engine/planner.h"
#include "text/t5.h"

namespace mutoscope {

void encode_with_t5(std::vector<T5Prompt>& prompts, Networks& networks, const ProgressSink& progress) {
  std::vector<TokenIds> texts;
  for (const T5Prompt& prompt : prompts) {
    if (!prompt.embeddings) texts.push_back(prompt.ids);
  }
  if (texts.empty()) return;
  progress(0);
  const std::vector<Tensor> embeddings = networks.get<T5Encoder>("text_encoder").model.encode(texts, progress);
  for (auto next = embeddings.begin(); T5Prompt& prompt : prompts) {
    if (!prompt.embeddings) prompt.embeddings = *next++;
  }
}

std::vector<T5Prompt> plan_t5(std::vector<T5Prompt> prompts, Planner& planner) {
  encode_with_t5(prompts, planner.networks(), Planner::ignore);
  if (const Work work = planner.take_work(); work.flops > 0)
    planner.record(planner.networks().get<T5Encoder>("text_encoder"), work, bytes_of(prompts));
  return prompts;
}

void check_t5(const std::vector<T5Prompt>& prompts, const ModelFolder& model, int64_t width) {
  for (const T5Prompt& prompt : prompts) {
    if (prompt.embeddings) continue;
    const T5Config text = T5Config::read(model.config("text_encoder"));
    model.require_fit(text.width == width, "text_encoder and transformer",
                      concat("their text widths are ", text.width, " and ", width));
    check_vocabulary(prompt.ids, text.vocabulary, model);
  }
}

int64_t bytes_of(const std::vector<T5Prompt>& prompts) {
  int64_t total = 0;
  for (const T5Prompt& prompt : prompts) total += prompt.embeddings.bytes();
  return total;
}

}  // namespace mutoscope
