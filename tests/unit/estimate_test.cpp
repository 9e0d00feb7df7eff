#include <algorithm>

#include "backends/select.h"
#include "backends/timing/trial.h"
#include "engine/estimate.h"
#include "engine/time_left.h"
#include "support.h"

namespace mutoscope {
namespace {

TEST(TimeLeft, CountsALargerSecondStageAndTheDecoding) {
  TimeLeft left({.steps = {1, 1, 4}, .denoise = 6, .decode = 3});
  EXPECT_FALSE(left.update({"text", 0.5, 1}, 50));
  EXPECT_FALSE(left.update({"denoise", 0, 3}, 100));
  EXPECT_NEAR(left.update({"denoise", 1, 3}, 110).value(), 80, 1e-6);
  // Loading a second expert says nothing of the steps' pace.
  EXPECT_NEAR(left.update({"load", 1, 1}, 500).value(), 80, 1e-6);
  EXPECT_NEAR(left.update({"denoise", 1, 3}, 500).value(), 80, 1e-6);
  EXPECT_NEAR(left.update({"denoise", 2, 3}, 510).value(), 70, 1e-6);
  EXPECT_NEAR(left.update({"denoise", 2.5, 3}, 530).value(), 50, 1e-6);
  EXPECT_NEAR(left.update({"denoise", 3, 3}, 550).value(), 30, 1e-6);
  EXPECT_NEAR(left.update({"decode", 0, 10}, 550).value(), 30, 1e-6);
  EXPECT_NEAR(left.update({"decode", 5, 10}, 565).value(), 15, 1e-6);
  EXPECT_EQ(left.update({"decode", 10, 10}, 580), 0);
}

TEST(TimeLeft, AResumedRunIsPacedByItsOwnSteps) {
  for (const bool shows_zero_first : {false, true}) {
    TimeLeft left({});
    if (shows_zero_first) left.update({"denoise", 0, 40}, 0);
    EXPECT_FALSE(left.update({"denoise", 30, 40}, 1));
    EXPECT_NEAR(left.update({"denoise", 31, 40}, 11).value(), 90, 1e-6);
  }
}

TEST(TimeLeft, ReachesTheObserverAndEndsAtZero) {
  std::vector<Progress> seen;
  Pipeline().generate({.prompt = "a red circle", .frames = 5, .steps = 2},
                      {.on_progress = [&](const Progress& progress) { seen.push_back(progress); }});
  EXPECT_FALSE(seen.front().seconds_left);
  const auto last_step = std::ranges::find_if(seen, [](const Progress& at) { return at.done == 2; });
  EXPECT_GT(last_step->seconds_left.value_or(0), 0);
  EXPECT_EQ(seen.back().seconds_left, 0);
}

TEST(Estimate, StreamedWeightsComeFromTheDiskOnceIfTheCacheHoldsThem) {
  constexpr int64_t kBytes = 1'000'000;
  const std::unique_ptr<Backend> backend = create_backend("reference", 1, 0);
  const auto seconds = [&](int64_t turns, int64_t peak_bytes) {
    JobWork work;
    work.denoise.add_bytes(Task::Kind::read_file, static_cast<double>(turns * kBytes));
    const Plan plan{.networks = {{.name = "transformer", .streamed_bytes = kBytes}}, .peak_bytes = peak_bytes};
    return estimate_seconds(plan, work, *backend, {}).denoise;
  };
  const double once = seconds(1, 0);
  EXPECT_GT(once, 0);
  EXPECT_DOUBLE_EQ(seconds(10, 0), once);
  EXPECT_DOUBLE_EQ(seconds(10, int64_t{1} << 50), 10 * once);
}

TEST(Trials, RunForEveryKindAndForm) {
  using enum Task::Kind;
  using enum DType;
  const std::vector tasks{Task::of(matmul, {5, 64, 48}, {bf16, bf16}),
                          Task::of(matmul, {5, 64, 48}, {i8, f32}),
                          Task::of(matmul, {5, 64, 48}, {i8, bf16, 16}),
                          Task::of(attention, {5, 7, 2, 8}, {.has_bias = true}),
                          Task::of(attention, {70, 70, 1, 64}, {i8, bf16}),
                          Task::of(convolution, {4, 5, 32, 3, 2, 3, 3}, {bf16, bf16}),
                          Task::of(copy, {3, 5}, {bf16, f32}),
                          Task::of(gather, {3, 5}, {}),
                          Task::of(normalize, {3, 5}, {}),
                          Task::of(activate, {3, 5}, {}),
                          Task::of(resample, {9, 5, 4}, {}),
                          Task::of(dequantize, {3, 256}, {bf16, q4_k, 1}),
                          Task::of(dequantize, {3, 64}, {f32, e2m1, 1, 16, f8_e4m3}),
                          Task::of(pack_matrix, {3, 5}, {bf16, f16}),
                          Task::of(pack_eight_bit, {3, 64}, {i8, bf16}),
                          Task::of(pack_integers, {3, 64}, {bf16, u4, 16, 16, f8_e4m3}),
                          Task::of(pack_filter, {3, 32, 2, 3, 3}, {bf16, f32}),
                          Task::of(upload, {3, 5}, {u8, u8}),
                          Task::of(join, {3, 64}, {}),
                          Task::of(read_memory, {3, 64}, {}),
                          Task::of(touch_memory, {3, 64}, {})};
  for (const char* name : {"reference", "cpu"}) {
    const std::unique_ptr<Backend> backend = create_backend(name, 1, 0);
    for (const Task& task : tasks) EXPECT_NO_THROW(trial_of(task, *backend)()) << static_cast<int>(task.kind);
  }
}

}  // namespace
}  // namespace mutoscope
