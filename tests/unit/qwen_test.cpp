// Against what tools/oracles/qwen.py recorded.
#include "formats/json.h"
#include "sampling/tokens.h"
#include "support.h"
#include "text/chat.h"
#include "text/tokenizer.h"

namespace mutoscope {
namespace {

Json recorded() { return Json::parse(File::open(test_path("data/qwen.json"))); }

TEST(Qwen, TokensGoToTextAndBackAsInTransformers) {
  const Tokenizer tokenizer{Folder(test_path("cases/qwen3_moe/moe"))};
  const auto spellings = tokenizer.spellings();
  const Json all = recorded();
  for (size_t i = 0; i < all["texts"].size(); ++i) {
    TokenIds expected;
    std::string text;
    for (const Json& id : all["ids"].at(i).items()) text += spellings.at(expected.emplace_back(id.integer(0, 1000)));
    EXPECT_EQ(tokenizer.encode(all["texts"].at(i).string(), 9999).ids, expected) << all["texts"].at(i).string();
    EXPECT_EQ(text, all["decoded"].at(i).string());
  }
}

TEST(Qwen, TokensHaveTheChancesThatTransformersGivesThem) {
  for (const Json& record : recorded()["sampling"].items()) {
    std::vector<float> logits;
    for (const Json& logit : record["logits"].items()) logits.push_back(static_cast<float>(logit.number()));
    const Json rule = record["rule"];
    const auto candidates =
        candidates_of(logits, {rule.at(0).number(), rule.at(1).integer(0, 99), rule.at(2).number()});
    constexpr int kDraws = 10000;
    std::vector<double> shares(logits.size());
    for (int i = 0; i < kDraws; ++i) shares[draw(candidates, (i + 0.5) / kDraws)] += 1.0 / kDraws;
    for (size_t token = 0; token < logits.size(); ++token)
      EXPECT_NEAR(shares[token], record["chances"].at(token).number(), 1.1 / kDraws);
  }
}

ChatTemplate template_ending_in(const std::string& ending) {
  const TemporaryFolder folder;
  folder.write("chat_template.jinja",
               "{# <think></think> #}{% if add_generation_prompt %}<|im_start|>assistant\n" + ending);
  return ChatTemplate(Folder(folder.path()));
}

TEST(Qwen, TheAnswerOpensAsTheTemplateSays) {
  const std::string chat = "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n";
  EXPECT_EQ(template_ending_in("").render("S", "U"), chat);
  EXPECT_EQ(template_ending_in("<think>\n").render("S", "U"), chat + "<think>\n");
  EXPECT_EQ(template_ending_in("{% if enable_thinking is false %}<think>\n\n</think>\n\n").render("S", "U"),
            chat + "<think>\n\n</think>\n\n");
}

TEST(Qwen, ThoughtsAreNotPartOfTheAnswer) {
  EXPECT_EQ(template_ending_in("").answer_in("\n a cat "), "a cat");
  EXPECT_EQ(template_ending_in("").answer_in("<think>hm</think>\n\na cat"), "a cat");
  EXPECT_EQ(template_ending_in("<think>").answer_in("hm</think>\n\na cat"), "a cat");
  EXPECT_EQ(template_ending_in("<think>").answer_in("hm, and"), "");
}

}  // namespace
}  // namespace mutoscope
