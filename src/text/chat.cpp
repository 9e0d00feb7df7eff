#include "text/chat.h"

#include "core/text.h"
#include "formats/json.h"
#include "mutoscope/error.h"
#include "text/unicode.h"

namespace mutoscope {
namespace {

constexpr std::string_view kThinking = "<think>\n";
constexpr std::string_view kNoThoughts = "<think>\n\n</think>\n\n";

// transformers 5 saves it in a file of its own. Earlier versions may list several by name.
std::string source_in(const Folder& folder) {
  if (folder.has("chat_template.jinja")) return std::string(folder.open("chat_template.jinja").contents());
  if (!folder.has("tokenizer_config.json")) return "";
  const Json source = Json::parse(folder.open("tokenizer_config.json"))["chat_template"];
  if (!source.is_list()) return source.string_or("");
  for (const Json& named : source.items()) {
    if (named["name"].string() == "default") return named["template"].string();
  }
  return "";
}

}  // namespace

ChatTemplate::ChatTemplate(const Folder& folder) {
  const std::string source = source_in(folder);
  const size_t answer = source.rfind("add_generation_prompt");
  if (answer == std::string::npos || source.find("<|im_start|>assistant", answer) == std::string::npos) {
    throw InputError(concat(folder.path(),
                            source.empty() ? ": has no chat template" : ": its chat template is not Qwen's",
                            ". Use an instruction-tuned Qwen3, or `mutoscope rewrite --raw`"));
  }
  const auto opens_with = [&](std::string_view word) { return source.find(word, answer) != std::string::npos; };
  if (opens_with("<think>")) opening_ = opens_with("</think>") ? kNoThoughts : kThinking;
}

std::string ChatTemplate::render(std::string_view system, std::string_view user) const {
  return concat("<|im_start|>system\n", system, "<|im_end|>\n<|im_start|>user\n", user,
                "<|im_end|>\n<|im_start|>assistant\n", opening_);
}

std::string_view ChatTemplate::answer_in(std::string_view reply) const {
  constexpr std::string_view kEnd = "</think>";
  reply = unicode::strip(reply, true, true);
  if (opening_ != kThinking && !reply.starts_with("<think>")) return reply;
  const size_t end = reply.find(kEnd);
  return end == std::string_view::npos ? "" : unicode::strip(reply.substr(end + kEnd.size()), true, true);
}

}  // namespace mutoscope
