#include <cmath>

#include "sampling/solver.h"
#include "support.h"

namespace mutoscope {
namespace {

// Against what tools/oracles/wan.py recorded.
TEST(Sampling, MatchesDiffusersSchedulers) {
  const std::vector<Json> runs = Json::parse(File::open(test_path("data/samplers.json"))).items();
  ASSERT_FALSE(runs.empty());
  for (const Json& run : runs) {
    const SchedulerConfig config = SchedulerConfig::read(run["config"]);
    const Schedule schedule = Schedule::spaced(config, static_cast<int64_t>(run["timesteps"].size()));
    SCOPED_TRACE(run["name"].string() + ", steps: " + std::to_string(schedule.steps()));
    Solver solver(config, schedule);
    std::vector<float> x{-1, 0, 0.5, 2};
    for (size_t step = 0; const float timestep : schedule.timesteps) {
      EXPECT_FLOAT_EQ(timestep, run["timesteps"].at(step++).number());
      std::vector<float> velocity = x;
      for (float& value : velocity) value = std::cos(3 * value + timestep / 300);
      solver.step(x, velocity);
    }
    for (size_t i = 0; i < x.size(); ++i) EXPECT_NEAR(x[i], run["x"].at(i).number(), 1e-5);
  }
}

TEST(Sampling, TheSimpleLevelsAreEvenThousandthsShifted) {
  EXPECT_EQ(Schedule::simple({.method = Method::euler, .shift = 5}, 4).sigmas,
            (std::vector<float>{1, 0.9375, 5.0F / 6, 0.625, 0}));
  EXPECT_EQ(Schedule::simple({.method = Method::euler}, 3).sigmas, (std::vector<float>{1, 0.667, 0.334, 0}));
}

TEST(Sampling, OptionsThatWouldChangeTheResultAreRefused) {
  for (const std::string option : {R"("use_karras_sigmas": true)", R"("solver_order": 4)", R"("flow_shift": 0)"}) {
    const Json config = Json::parse(
        R"({"_class_name": "UniPCMultistepScheduler", "prediction_type": "flow_prediction", )" + option + "}",
        "config");
    EXPECT_TRUE(is_refused([&] { SchedulerConfig::read(config); }, option.substr(1, 10)));
  }
}

}  // namespace
}  // namespace mutoscope
