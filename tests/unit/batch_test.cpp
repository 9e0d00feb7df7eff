// generate_batch, as a program sees it.
#include "mutoscope/batch.h"

#include <algorithm>

#include "batch/lettering.h"
#include "batch/sweep_text.h"
#include "support.h"

namespace mutoscope {
namespace {

int64_t calls_in(const Report& report) {
  int64_t calls = 0;
  for (const Report::Operation& operation : report.operations) calls += operation.calls;
  return calls;
}

TEST(Batches, LoadTheModelOnceAndEncodeEachPromptOnce) {
  const mutoscope::Setup setup{{.threads = 1}, {.width = 16, .height = 16, .frames = 1, .steps = 1}};
  std::vector<int> loads;
  std::vector<int64_t> finished;
  const auto count_loads = [&loads](const Progress& progress) { loads.back() += progress.stage == "load" ? 1 : 0; };
  const BatchReport batch = generate_batch(setup, {.batch_count = 2, .prompts = {"a red circle", "a blue square"}},
                                           {.on_progress = count_loads},
                                           {[&](const Take&, int64_t) { loads.push_back(0); },
                                            [&](const TakeResult& result) { finished.push_back(result.take.number); }});
  EXPECT_EQ(finished, (std::vector<int64_t>{1, 2, 3, 4}));
  EXPECT_GT(loads[0], 0);
  EXPECT_EQ(std::ranges::count(loads, 0), 3);
  EXPECT_LT(calls_in(*batch.takes[1].report), calls_in(*batch.takes[2].report));
  EXPECT_EQ(calls_in(*batch.takes[1].report), calls_in(*batch.takes[3].report));
}

TEST(Batches, TakeValuesThatHoldCommas) {
  using Values = std::vector<std::string>;
  EXPECT_EQ(parse_sweep(" sigmas = [1,0.5], \"1,0.7\" ,").values, (Values{"[1,0.5]", "1,0.7"}));
  EXPECT_EQ(parse_sweep("prompt='the cat's hat, red',a=b,''").values, (Values{"the cat's hat, red", "a=b", ""}));
}

TEST(Batches, ChangeOnlyATagsStrength) {
  const auto swept = [](const std::string& prompt) {
    return takes_of({.request = {.prompt = prompt}}, {.sweeps = {{"ink", {"2"}}}})[0].setup.request.prompt;
  };
  EXPECT_EQ(swept("a <lora:ink> b <lora:oil:1>"), "a <lora:ink:2> b <lora:oil:1>");
  EXPECT_EQ(swept("<lora:|high_noise|ink: 1/0.5:blocks=0-3>"), "<lora:|high_noise|ink:2:blocks=0-3>");
  EXPECT_EQ(swept("<lora:ink:layers=attn>"), "<lora:ink:layers=attn:2>");
}

TEST(Batches, KeepBothEndsOfALongLabel) {
  const std::vector<std::string> lines = wrapped("1: " + std::string(500, 'x') + ", seed=43", 30, 4);
  EXPECT_EQ(std::ssize(lines), 4);
  EXPECT_TRUE(lines.front().starts_with("1: x"));
  EXPECT_TRUE(lines.back().ends_with("seed=43"));
  EXPECT_EQ(drawable("café “ﬁne”"), "cafe \"fine\"");
  EXPECT_FALSE(is_drawable("猫\xff"));
}

}  // namespace
}  // namespace mutoscope
