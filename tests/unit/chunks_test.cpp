#include "sampling/chunks.h"

#include <cmath>
#include <numeric>
#include <random>

#include "backends/select.h"
#include "core/noise.h"
#include "mutoscope/pipeline.h"
#include "sampling/compression.h"
#include "support.h"

namespace mutoscope {
namespace {

TEST(Chunks, EveryChunkTakesEveryStepOnceAndNeverPassesAnOlderOne) {
  std::mt19937 random(1);
  const auto up_to = [&random](int64_t most) { return 1 + static_cast<int64_t>(random()) % most; };
  for (int trial = 0; trial < 200; ++trial) {
    const int64_t window = up_to(5);
    const int64_t given = up_to(4) - 1;
    const ChunkSchedule schedule{given + up_to(9), window * up_to(4), window, given};
    std::vector<int64_t> done(schedule.chunks);
    for (int64_t round = 0; round < schedule.rounds(); ++round) {
      ASSERT_FALSE(schedule.visits(round).empty());
      ASSERT_LE(std::ssize(schedule.visits(round)), window);
      for (const auto [chunk, step] : schedule.visits(round)) {
        ASSERT_EQ(done.at(chunk)++, step);
        ASSERT_TRUE(chunk == given || done[chunk - 1] >= done[chunk]);
      }
    }
    EXPECT_EQ(std::ranges::count(done, schedule.steps), schedule.chunks - given);
  }
}

// The plain form of the score, with every pair of keys.
std::vector<double> plain_scores(const Tensor& queries, int64_t group, const Tensor& keys) {
  const int64_t count = keys.size(0);
  const auto dot = [](const Tensor& a, const Tensor& b) {
    return std::inner_product(a.floats().begin(), a.floats().end(), b.floats().begin(), 0.0);
  };
  const auto softmax = [](std::vector<double> row) {
    double total = 0;
    for (const double value : row) total += std::exp(value);
    for (double& value : row) value = std::exp(value) / total;
    return row;
  };
  std::vector<double> importance(count);
  for (int64_t first = 0; first < queries.size(0); first += group) {
    std::vector<double> logits(count, -1e9);
    for (int64_t i = 0; i < group * count; ++i) {
      logits[i % count] =
          std::max(logits[i % count], dot(queries[first + i / count], keys[i % count]) / std::sqrt(keys.size(1)));
    }
    const std::vector<double> weights = softmax(logits);
    for (int64_t key = 0; key < count; ++key)
      importance[key] += weights[key] * static_cast<double>(group) / static_cast<double>(queries.size(0));
  }
  std::vector<double> likeness(count);
  for (int64_t i = 0; i < count * count; ++i) {
    const Tensor a = keys[i / count];
    const Tensor b = keys[i % count];
    if (i / count != i % count)
      likeness[i / count] += dot(a, b) / std::sqrt(dot(a, a) * dot(b, b)) / static_cast<double>(count);
  }
  std::vector<double> scores = softmax(likeness);
  for (int64_t key = 0; key < count; ++key) {
    double pooled = 0;
    for (int64_t near = std::max<int64_t>(key - 3, 0); near < std::min(key + 4, count); ++near)
      pooled = std::max(pooled, importance[near]);
    scores[key] = 0.07 * pooled - 0.93 * scores[key];
  }
  return scores;
}

TEST(Chunks, ScoresAreThoseOfTheFormulaWithAllPairs) {
  Noise noise(3);
  const Tensor queries = noise.normal({60, 2, 16});
  const Tensor keys = noise.normal({70, 2, 16});
  for (const char* backend : {"reference", "cpu"}) {
    Ops ops = create_ops(backend, "f32", 2);
    const auto scores = score_keys(ops, queries, 3, keys);
    for (int64_t head = 0; head < 2; ++head) {
      const std::vector<double> expected = plain_scores(queries.select(1, head), 3, keys.select(1, head));
      for (size_t key = 0; key < expected.size(); ++key) EXPECT_NEAR(scores[head][key], expected[key], 1e-8);
    }
  }
}

Request causal_clip() {
  return {.prompt = "rain", .width = 32, .height = 32, .frames = 81, .causal = true, .kv_window = 8, .kv_sink = 1};
}

TEST(Chunks, FramesArriveWhileLaterChunksWaitAndAStopEndsOnAWholeChunk) {
  Pipeline pipeline({.model = test_path("cases/wan/t2v")});
  std::stop_source stop;
  double steps = 0;
  int64_t frames = 0;
  const Observer observer{
      .on_frame =
          [&](const Frame& frame) {
            EXPECT_EQ(frame.index, frames++);
            EXPECT_EQ(steps, frame.index < 9 ? 4 : 8);
            if (frame.index == 10) stop.request_stop();
          },
      .on_progress = [&](const Progress& progress) { steps = progress.stage == "denoise" ? progress.done : steps; },
      .stop = stop.get_token()};
  EXPECT_THROW(pipeline.generate(causal_clip(), observer), Cancelled);
  EXPECT_EQ(frames, 21);
  EXPECT_EQ(pipeline.generate(causal_clip()).frames, 81);
}

TEST(Chunks, ThePlanCountsTheWorkThatIsDone) {
  const Options magi{.t5xxl = test_path("cases/wan/t2v/text_encoder"),
                     .tokenizer = test_path("cases/wan/t2v/tokenizer")};
  const auto of_model = [](Options options, const char* model) {
    options.model = test_path(model);
    return options;
  };
  const Request plain{.prompt = "rain", .frames = 168, .steps = 8, .decode = false};
  Request compressed = plain;
  compressed.cache_mode = "flowcache";
  compressed.cache_threshold = 0;
  compressed.kv_budget = 6;
  for (const auto& [options, request] : {std::pair(of_model({}, "cases/wan/t2v"), causal_clip()),
                                         {of_model(magi, "cases/magi/base"), plain},
                                         {of_model(magi, "cases/magi/distill"), plain},
                                         {of_model(magi, "cases/flowcache/model"), compressed}}) {
    const Report report = Pipeline(options).generate(request);
    EXPECT_EQ(planned_flops(report), done_flops(report)) << options.model;
  }
}

}  // namespace
}  // namespace mutoscope
