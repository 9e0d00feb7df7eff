// The public API.
#include "mutoscope/pipeline.h"

#include "support.h"

namespace mutoscope {
namespace {

Request short_clip() { return {.prompt = "a blue square moving up", .frames = 5, .steps = 3}; }

std::vector<float> pixels(Pipeline& pipeline, const Request& request) {
  std::vector<float> all;
  pipeline.generate(request, {.on_frame = [&](const Frame& frame) {
                      EXPECT_EQ(frame.index * frame.width * frame.height * 3, all.size());
                      all.insert(all.end(), frame.rgb.begin(), frame.rgb.end());
                    }});
  return all;
}

TEST(Pipeline, GivesTheSameBitsWhateverCameBefore) {
  Pipeline pipeline;
  const std::vector<float> first = pixels(pipeline, short_clip());
  EXPECT_EQ(first.size(), 5 * 64 * 64 * 3);
  EXPECT_NE(pixels(pipeline, {.prompt = "a red circle", .width = 32, .frames = 9, .steps = 2}), first);
  EXPECT_THROW(pipeline.generate({.steps = 0}), InputError);

  for (const std::string stage : {"text", "denoise", "decode"}) {
    std::stop_source source;
    const auto stop_there = [&](const Progress& progress) {
      if (progress.stage == stage && progress.done > 0) source.request_stop();
    };
    EXPECT_THROW(pipeline.generate(short_clip(), {.on_progress = stop_there, .stop = source.get_token()}), Cancelled);
  }
  EXPECT_TRUE(pixels(pipeline, short_clip()) == first);
  Pipeline forgetful({.keep_loaded = false});
  EXPECT_TRUE(pixels(forgetful, short_clip()) == first);
}

TEST(Pipeline, KeepsWeightsOnlyIfAskedAndIfTheyFit) {
  const auto loads_again = [](const Options& options) {
    Pipeline pipeline(options);
    pipeline.generate(short_clip());
    bool loads = false;
    pipeline.generate(short_clip(),
                      {.on_progress = [&](const Progress& progress) { loads |= progress.stage == "load"; }});
    return loads;
  };
  EXPECT_FALSE(loads_again({}));
  EXPECT_TRUE(loads_again({.keep_loaded = false}));
  EXPECT_TRUE(loads_again({.max_memory = Pipeline().plan(short_clip()).plan.peak_bytes}));
}

TEST(Pipeline, AnEarlierJobsWeightsLeaveIfALaterJobNeedsTheRoom) {
  const TemporaryFolder folder;
  const std::string large =
      folder.write("large.safetensors", serialize({{"latents", Tensor::zeros({1, 8, 2, 12, 12})}}));
  const std::string model = test_path("cases/ltx2/distilled");
  Pipeline pipeline(
      {.model = model, .max_memory = Pipeline({.model = model}).decode(large, {}).plan.peak_bytes + 100'000});
  const auto loads = [&pipeline] {
    bool loaded = false;
    pipeline.generate({.width = 32, .height = 32, .frames = 1, .sigmas = {1}, .decode = false},
                      {.on_progress = [&](const Progress& progress) { loaded |= progress.stage == "load"; }});
    return loaded;
  };
  EXPECT_TRUE(loads());
  EXPECT_FALSE(loads());
  pipeline.decode(large, {});
  EXPECT_TRUE(loads());
}

TEST(Pipeline, ThePlanCountsTheWorkThatIsDone) {
  const Report report =
      Pipeline({.model = test_path("cases/wan/two_experts")})
          .generate({.prompt = "rain", .width = 32, .height = 16, .frames = 25, .steps = 5, .cfg_scale = 1});
  EXPECT_GT(done_flops(report), 0);
  EXPECT_EQ(planned_flops(report), done_flops(report));
}

Request two_stages() {
  return {.prompt = "rain",
          .width = 64,
          .height = 64,
          .frames = 9,
          .steps = 2,
          .stg_scale = 1,
          .stg_blocks = {1},
          .upsampler = test_path("cases/ltx2_options/upsampler")};
}

TEST(Pipeline, AStageTwoAdapterLeavesNothingBehindAndNothingIsLoadedTwice) {
  Pipeline pipeline({.model = test_path("cases/ltx2_options/other")});
  const Adapter adapter = pipeline.add_adapter(test_path("cases/ltx2_options/distilled.safetensors"));
  const Binding idle{.adapter = adapter, .strengths = {0}, .stages = Stages::second};
  pipeline.bind({idle});
  const std::vector<float> plain = pixels(pipeline, two_stages());
  pipeline.bind({{.adapter = adapter, .stages = Stages::second}});
  const std::vector<float> adapted = pixels(pipeline, two_stages());
  EXPECT_NE(adapted, plain);

  int64_t samples = 0;
  const Report report = pipeline.generate(
      two_stages(), {.on_progress = [](const Progress& progress) { EXPECT_NE(progress.stage, "load"); },
                     .on_sound = [&](const Sound& sound) { samples = std::ssize(sound.samples) / sound.channels; }});
  EXPECT_EQ(samples, 33 * 320);
  EXPECT_TRUE(pixels(pipeline, report.settings) == adapted);
  EXPECT_EQ(planned_flops(report), done_flops(report));
  pipeline.bind({{.adapter = adapter, .stages = Stages::first}, idle});
  EXPECT_NE(pixels(pipeline, two_stages()), adapted);
  pipeline.bind({idle});
  EXPECT_TRUE(pixels(pipeline, two_stages()) == plain);
}

TEST(Pipeline, TheReportedSettingsRepeatTheRun) {
  Pipeline pipeline({.model = test_path("cases/wan/two_experts")});
  const Request request{.prompt = "rain", .width = 30, .height = 16, .frames = 2, .steps = 6};
  EXPECT_EQ(pixels(pipeline, pipeline.plan(request).settings), pixels(pipeline, request));
}

}  // namespace
}  // namespace mutoscope
