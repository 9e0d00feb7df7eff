#include <algorithm>
#include <cmath>

#include "core/noise.h"
#include "core/text.h"
#include "sampling/samplers.h"
#include "support.h"

namespace mutoscope {
namespace {

// Takes `start` down the schedule, in a flow whose velocity at each element depends on that element alone.
std::vector<float> sampled(const SchedulerConfig& config, const Schedule& schedule, const std::vector<float>& start,
                           const std::function<float(float, NoiseLevel)>& flow) {
  const Tensor x = Tensor::from(start, {std::ssize(start)});
  std::vector<float> velocity(start.size());
  std::vector<float> clean(start.size());
  const auto denoise = [&](const Tensor& sample, NoiseLevel level) {
    for (size_t i = 0; i < start.size(); ++i) {
      velocity[i] = flow(sample.floats()[i], level);
      clean[i] = sample.floats()[i] - level.sigma * velocity[i];
    }
    return Prediction{velocity, clean};
  };
  Noise noise(1);
  for (SamplerState state; std::cmp_less(state.step, schedule.steps());)
    sampler_named(config.sampler)
        .advance({x, schedule, config, denoise, [&] { return noise.normal(x.shape()); }}, state);
  return {x.floats().begin(), x.floats().end()};
}

// For data of N(0, s^2) the exact velocity is known, so each sampler must end with that spread.
TEST(Sampling, EverySamplerFindsTheSpreadOfNormalData) {
  constexpr float kSpread = 0.5;
  const auto flow = [](float x, NoiseLevel level) {
    const float signal = (1 - level.sigma) * kSpread * kSpread;
    return x * (level.sigma - signal) / ((1 - level.sigma) * signal + level.sigma * level.sigma);
  };
  const Tensor start = Noise(0).normal({4000});
  const auto error_of = [&](std::string_view sampler, int64_t steps) {
    const SchedulerConfig config{.sampler = sampler};
    double gain = 0;
    double squares = 0;
    for (size_t i = 0; const double x : sampled(config, Schedule::simple(config, steps),
                                                {start.floats().begin(), start.floats().end()}, flow)) {
      gain += x * x;
      squares += std::pow(start.floats()[i++], 2);
    }
    return std::abs(std::sqrt(gain / squares) / kSpread - 1);
  };
  for (const char* sampler : {"unipc", "euler", "euler_a", "res_multistep", "dpm++2m"})
    EXPECT_LT(error_of(sampler, 200), 0.05) << sampler;
  for (const char* sampler : {"res_multistep", "dpm++2m"})
    EXPECT_LT(error_of(sampler, 50), error_of("euler", 50) / 3) << sampler;
}

TEST(Sampling, EverySchedulerFallsFromOneForAnyCountOfSteps) {
  for (const Scheduler& scheduler : schedulers()) {
    for (const int64_t steps : {1, 2, 3, 4, 7, 20, 40, 200}) {
      const std::vector<double> levels = scheduler.levels(5, steps);
      SCOPED_TRACE(concat(scheduler.name, ", steps: ", steps));
      EXPECT_TRUE(std::ssize(levels) == steps || (scheduler.name == "beta" && steps > 40));
      EXPECT_DOUBLE_EQ(levels.front(), 1);
      EXPECT_GT(levels.back(), 0);
      EXPECT_EQ(std::ranges::adjacent_find(levels, std::less_equal()), levels.end());
    }
  }
}

// Against what tools/oracles/wan.py recorded.
TEST(Sampling, MatchesDiffusersSchedulers) {
  const std::vector<Json> runs = Json::parse(File::open(test_path("data/samplers.json"))).items();
  ASSERT_FALSE(runs.empty());
  for (const Json& run : runs) {
    const SchedulerConfig config = SchedulerConfig::read(run["config"]);
    const Schedule schedule = Schedule::spaced(config, static_cast<int64_t>(run["timesteps"].size()));
    SCOPED_TRACE(run["name"].string() + ", steps: " + std::to_string(schedule.steps()));
    for (size_t step = 0; const float timestep : schedule.timesteps)
      EXPECT_FLOAT_EQ(timestep, run["timesteps"].at(step++).number());
    const std::vector<float> x = sampled(config, schedule, {-1, 0, 0.5, 2}, [](float value, NoiseLevel level) {
      return std::cos(3 * value + level.timestep / 300);
    });
    for (size_t i = 0; i < x.size(); ++i) EXPECT_NEAR(x[i], run["x"].at(i).number(), 1e-5);
  }
}

TEST(Sampling, TheSimpleLevelsAreEvenThousandthsShifted) {
  EXPECT_EQ(Schedule::simple({.sampler = "euler", .shift = 5}, 4).sigmas,
            (std::vector<float>{1, 0.9375, 5.0F / 6, 0.625, 0}));
  EXPECT_EQ(Schedule::simple({.sampler = "euler"}, 3).sigmas, (std::vector<float>{1, 0.667, 0.334, 0}));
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
