// Observer::on_preview.
#include "output/preview.h"

#include <algorithm>

#include "core/noise.h"
#include "support.h"

namespace mutoscope {
namespace {

Tensor copy_of(const Frame& frame) { return Tensor::from(frame.rgb, {frame.height, frame.width, 3}); }

struct Seen {
  std::vector<Tensor> frames;
  std::vector<std::pair<int64_t, Tensor>> previews;
  std::string notes;
  Report report;
};

Seen watch(const Options& options, const Request& request, bool previews = true) {
  Seen seen;
  Observer observer{.on_frame = [&](const Frame& frame) { seen.frames.push_back(copy_of(frame)); },
                    .on_note = [&](const std::string& note) { seen.notes += note; }};
  if (previews)
    observer.on_preview = [&](const Frame& frame) { seen.previews.emplace_back(frame.index, copy_of(frame)); };
  seen.report = Pipeline(options).generate(request, observer);
  return seen;
}

bool same_bits(const Tensor& a, const Tensor& b) { return std::ranges::equal(a.floats(), b.floats()); }

TEST(Previews, ComeInEveryFamilyAndChangeNoBit) {
  const std::string t5 = test_path("cases/wan/t2v");
  const Request small{.prompt = "a boat", .width = 64, .height = 64, .frames = 9, .steps = 3};
  Request two_stages = small;
  two_stages.width = 128;
  two_stages.stg_blocks = {0};
  two_stages.upsampler = test_path("cases/ltx2_options/upsampler");
  two_stages.end_image = test_path("cases/ltx2_images/last.png");
  two_stages.image_crf = 0;
  const Options magi{
      .model = test_path("cases/magi/distill"), .t5xxl = t5 + "/text_encoder", .tokenizer = t5 + "/tokenizer"};
  for (const auto& [options, request] : std::vector<std::pair<Options, Request>>{
           {{}, small},
           {{.model = test_path("cases/wan/two_experts"), .keep_loaded = false}, small},
           {{.model = test_path("cases/ltx2/distilled")}, two_stages},
           {{.model = test_path("cases/h3/model")},
            {.prompt = "a boat", .width = 64, .height = 64, .frames = 39, .steps = 3}},
           {{.model = "demo-causal"}, {.prompt = "a red circle", .frames = 21}},
           {magi, {.prompt = "a boat", .width = 32, .height = 32, .frames = 48, .steps = 4}}}) {
    SCOPED_TRACE(options.model);
    const Seen seen = watch(options, request);
    EXPECT_TRUE(std::ranges::equal(seen.frames, watch(options, request, false).frames, same_bits));
    ASSERT_FALSE(seen.previews.empty());
    EXPECT_EQ(seen.previews.back().second.shape(), seen.frames[0].shape());
  }
}

TEST(Previews, LookLikeTheVideoFromHalfwayAndCostLittle) {
  const Seen seen = watch({}, {.prompt = "a red circle moving left"});
  ASSERT_GT(seen.previews.size(), 1);
  // An image with no circle, or with one in another place, is off by about 1.
  for (const auto& [index, image] : seen.previews) EXPECT_LT(relative_error(image, seen.frames[index]), 0.7);
  const auto& [index, last] = seen.previews.back();
  EXPECT_LT(relative_error(last, seen.frames[index]), 0.2);
  EXPECT_GT(relative_error(last, seen.frames[0]), 0.9);
  EXPECT_LE(done_flops(seen.report) - planned_flops(seen.report), 0.1 * planned_flops(seen.report));
}

TEST(Previews, EndOnAStillItselfAndOnAChunksLastFrame) {
  const Seen still =
      watch({.model = test_path("cases/ltx2/distilled")}, {.prompt = "a boat", .width = 96, .height = 64, .frames = 1});
  EXPECT_TRUE(same_bits(still.previews.back().second, still.frames[0]));
  const Seen chunks = watch({.model = "demo-causal"}, {.prompt = "a red circle", .frames = 21});
  ASSERT_GT(chunks.previews.size(), 1);
  for (const auto& [index, image] : chunks.previews) EXPECT_TRUE(same_bits(image, chunks.frames[index]));
}

TEST(Previews, AreLeftOutWithoutSpareMemoryOrAVae) {
  Request request{.prompt = "a red circle", .frames = 5, .steps = 2};
  const int64_t needed = Pipeline().plan(request).plan.peak_bytes;
  const Seen tight = watch({.max_memory = needed}, request);
  EXPECT_TRUE(tight.previews.empty());
  EXPECT_NE(tight.notes.find("no previews"), std::string::npos);
  EXPECT_FALSE(watch({.max_memory = needed + 10'000'000, .keep_loaded = false}, request).previews.empty());
  request.decode = false;
  EXPECT_TRUE(watch({}, request).previews.empty());
}

TEST(Previews, OfLargeFramesAreAveragedDown) {
  const Tensor frame = Noise(1).normal({4, 770, 3});
  for (float& value : frame.floats()) value = std::clamp(value, 0.0F, 1.0F);
  Tensor small;
  show_preview(frame, 0, {.on_preview = [&](const Frame& preview) { small = copy_of(preview); }});
  ASSERT_EQ(small.shape(), (Shape{2, 257, 3}));
  const auto green = [](const Tensor& image, int64_t y, int64_t x) { return image[y][x].floats()[1]; };
  float whole = 0;
  for (int64_t i = 0; i < 9; ++i) whole += green(frame, i / 3, 3 + i % 3) / 9;
  EXPECT_NEAR(green(small, 0, 1), whole, 1e-6);
  EXPECT_NEAR(green(small, 1, 256), (green(frame, 3, 768) + green(frame, 3, 769)) / 2, 1e-6);
}

}  // namespace
}  // namespace mutoscope
