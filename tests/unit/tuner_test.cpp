#include "backends/tuner.h"

#include <thread>

#include "support.h"

namespace mutoscope {
namespace {

class Tuning : public testing::Test {
 protected:
  // The first candidate is slow, and the device can't run the second.
  Tuner::Call call{.kernel = "kernel",
                   .shape_class = "large",
                   .dtype = DType::f32,
                   .large_enough_to_time = true,
                   .candidates = {"slow", "impossible", "fast"},
                   .prepare = [this]() -> Tuner::Trial {
                     ++tunings;
                     return [](size_t candidate) {
                       if (candidate == 0) std::this_thread::sleep_for(std::chrono::milliseconds(10));
                       return candidate != 1;
                     };
                   }};
  int tunings = 0;
  TemporaryFolder cache;
};

TEST_F(Tuning, SmallCallsTakeTheFirstCandidate) {
  call.large_enough_to_time = false;
  EXPECT_EQ(Tuner(cache.path(), "device").choose(call), 0);
  EXPECT_EQ(tunings, 0);
}

TEST_F(Tuning, TheWinnerIsKeptForTheSameKernelShapeTypeAndDevice) {
  const auto choose = [&](const char* device) { return Tuner(cache.path() + "/new", device).choose(call); };
  EXPECT_EQ(choose("device"), 2);
  EXPECT_EQ(choose("device"), 2);
  EXPECT_EQ(tunings, 1);
  choose("another device");
  choose("device");
  EXPECT_EQ(tunings, 2);
  call.dtype = DType::bf16;
  choose("device");
  call.shape_class = "larger";
  choose("device");
  call.kernel = "another kernel";
  choose("device");
  EXPECT_EQ(tunings, 5);
}

TEST_F(Tuning, ADamagedCacheIsTunedAgainAndMended) {
  for (const char* damage : {"", "{\"a", "[1]", "{\"a\": 1}", R"({"kernel | large | f32 | device": "gone"})"}) {
    cache.write("launch-v1.json", damage);
    tunings = 0;
    EXPECT_EQ(Tuner(cache.path(), "device").choose(call), 2);
    EXPECT_EQ(Tuner(cache.path(), "device").choose(call), 2);
    EXPECT_EQ(tunings, 1);
  }
}

TEST_F(Tuning, ACacheThatCantBeWrittenCostsOneTuningAProcess) {
  Tuner tuner(cache.write("file", "") + "/folder", "device");
  EXPECT_EQ(tuner.choose(call), 2);
  EXPECT_EQ(tuner.choose(call), 2);
  EXPECT_EQ(tunings, 1);
}

}  // namespace
}  // namespace mutoscope
