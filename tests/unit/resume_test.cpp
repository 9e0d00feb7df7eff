#include "mutoscope/resume.h"

#include <gtest/gtest.h>

#include <filesystem>

#include "formats/file.h"
#include "formats/staging.h"

namespace mutoscope {
namespace {

class Resuming : public testing::Test {
 protected:
  // The observer calls `act` once, in the third step.
  void generate_and(const std::function<void(std::stop_source&)>& act) {
    std::stop_source stop;
    bool has_acted = false;
    const auto watch = [&](const Progress& at) {
      if (at.stage == "denoise" && at.done >= 2 && !std::exchange(has_acted, true)) act(stop);
      if (at.stage == "denoise" && at.done >= 4) stop.request_stop();
    };
    EXPECT_THROW(pipeline.generate(job, {.on_progress = watch, .stop = stop.get_token()}), Cancelled);
  }

  Staging scratch{std::filesystem::temp_directory_path() / "resuming"};
  Pipeline pipeline{{.model = TESTS_FOLDER "/cases/wan/t2v_odd_heads", .backend = "reference"}};
  Adapter lora = pipeline.add_adapter(TESTS_FOLDER "/cases/wan_lora/first.safetensors");
  Request job{.prompt = "a fox",
              .width = 16,
              .height = 16,
              .frames = 1,
              .steps = 6,
              .decode = false,
              .output = scratch.folder() + "/clip.safetensors",
              .save_every = 0};
};

TEST_F(Resuming, BoundLorasArePartOfTheJob) {
  pipeline.bind({{lora, {1, 0.5}}});
  generate_and([](std::stop_source& stop) { stop.request_stop(); });
  Request whole = job;
  whole.output = scratch.folder() + "/whole.safetensors";
  pipeline.generate(whole);

  pipeline.bind({{lora, {1}}});
  job.resume = true;
  EXPECT_THROW(pipeline.generate(job), InputError);
  const mutoscope::Setup stopped = stopped_job(job.output);
  generate_once(stopped.options, stopped.request);
  EXPECT_TRUE(File::open(job.output).contents() == File::open(whole.output).contents());
}

TEST_F(Resuming, ABindInTheMiddleOfARunLeavesNoState) {
  generate_and([this](std::stop_source& /*stop*/) { pipeline.bind({{lora}}); });
  EXPECT_THROW(stopped_job(job.output), InputError);
}

}  // namespace
}  // namespace mutoscope
