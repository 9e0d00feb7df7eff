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

TEST_CASE("a batch loads its model once, and encodes each prompt once") {
  const Setup setup{{.threads = 1}, {.width = 16, .height = 16, .frames = 1, .steps = 1}};
  std::vector<int> loads;
  std::vector<int64_t> finished;
  const auto count_loads = [&loads](const Progress& progress) { loads.back() += progress.stage == "load" ? 1 : 0; };
  const BatchReport batch = generate_batch(setup, {.batch_count = 2, .prompts = {"a red circle", "a blue square"}},
                                           {.on_progress = count_loads},
                                           {[&](const Take&, int64_t) { loads.push_back(0); },
                                            [&](const TakeResult& result) { finished.push_back(result.take.number); }});
  CHECK(finished == std::vector<int64_t>{1, 2, 3, 4});
  CHECK(loads[0] > 0);
  CHECK(std::ranges::count(loads, 0) == 3);
  CHECK(calls_in(*batch.takes[1].report) < calls_in(*batch.takes[2].report));
  CHECK(calls_in(*batch.takes[1].report) == calls_in(*batch.takes[3].report));
}

TEST_CASE("a sweep's values may hold commas") {
  using Values = std::vector<std::string>;
  CHECK(parse_sweep(" sigmas = [1,0.5], \"1,0.7\" ,").values == Values{"[1,0.5]", "1,0.7"});
  CHECK(parse_sweep("prompt='the cat's hat, red',a=b,''").values == Values{"the cat's hat, red", "a=b", ""});
}

TEST_CASE("a long label keeps both of its ends") {
  const std::vector<std::string> lines = wrapped("1: " + std::string(500, 'x') + ", seed=43", 30, 4);
  CHECK(lines.size() == 4);
  CHECK(lines.front().starts_with("1: x"));
  CHECK(lines.back().ends_with("seed=43"));
  CHECK(drawable("café “ﬁne”") == "cafe \"fine\"");
  CHECK(!is_drawable("猫\xff"));
}

}  // namespace
}  // namespace mutoscope
