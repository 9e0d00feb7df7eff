#include "sampling/schedule.h"

#include <algorithm>
#include <cmath>

#include "core/text.h"

namespace mutoscope {
namespace {

// A shift above 1 spends more of the steps at high noise.
template <typename Number>
Number shifted(Number sigma, double shift) {
  return static_cast<Number>(shift) * sigma / (1 + static_cast<Number>(shift - 1) * sigma);
}

// The arithmetic matches NumPy's bit for bit, since UniPC truncates the resulting timesteps.
double linspace_at(double first, double last, int64_t intervals, int64_t index) {
  return index == 0 ? first : static_cast<double>(index) * ((last - first) / static_cast<double>(intervals)) + first;
}

// Before the shift, the levels step evenly down from 1, in whole thousandths.
std::vector<double> simple_levels(double shift, int64_t steps) {
  constexpr double kLevels = 1000;
  const double stride = kLevels / static_cast<double>(steps);
  std::vector<double> sigmas(steps);
  for (int64_t i = 0; i < steps; ++i)
    sigmas[i] = shifted(1 - std::floor(static_cast<double>(i) * stride) / kLevels, shift);
  return sigmas;
}

// The even steps end at a level that is already shifted, which is thus shifted twice.
std::vector<double> normal_levels(double shift, int64_t steps) {
  std::vector<double> sigmas(steps);
  for (int64_t i = 0; i < steps; ++i) sigmas[i] = shifted(linspace_at(1, shifted(0.001, shift), steps - 1, i), shift);
  return sigmas;
}

std::vector<double> sgm_uniform_levels(double shift, int64_t steps) {
  std::vector<double> sigmas = normal_levels(shift, steps + 1);
  sigmas.pop_back();
  return sigmas;
}

// The quantile of Beta(0.6, 0.6) is found by bisection. The distribution is symmetric, and up to one half the series of
// the incomplete beta function converges quickly.
double beta_quantile(double probability) {
  if (probability >= 0.5) return probability == 0.5 ? 0.5 : 1 - beta_quantile(1 - probability);
  constexpr double kShape = 0.6;
  const auto cumulative = [](double x) {
    double sum = 0;
    double term = std::pow(x, kShape);
    for (int n = 0; n < 60; ++n) {
      sum += term / (kShape + n);
      term *= x * (n + 1 - kShape) / (n + 1);
    }
    return sum * std::tgamma(2 * kShape) / std::pow(std::tgamma(kShape), 2);
  };
  double low = 0;
  for (int halvings = 2; halvings < 54; ++halvings) {
    if (const double trial = low + std::ldexp(1.0, -halvings); cumulative(trial) <= probability) low = trial;
  }
  return low;
}

std::vector<double> beta_levels(double shift, int64_t steps) {
  std::vector<double> sigmas;
  for (int64_t i = 0; i < steps; ++i) {
    const double quantile = beta_quantile(1 - static_cast<double>(i) / static_cast<double>(steps));
    const double sigma = shifted((std::nearbyint(999 * quantile) + 1) / 1000, shift);
    if (sigmas.empty() || sigma != sigmas.back()) sigmas.push_back(sigma);
  }
  return sigmas;
}

// The first half of the steps removes a little noise linearly, and the second half removes the rest quadratically.
std::vector<double> linear_quadratic_levels(double /*shift*/, int64_t steps) {
  if (steps == 1) return {1};
  const auto all = static_cast<double>(steps);
  const double linear = std::floor(all / 2);
  const double slope = 0.025 / linear;
  std::vector<double> sigmas(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const double beyond = std::max(static_cast<double>(i) - linear, 0.0) / (all - linear);
    sigmas[i] = 1 - slope * static_cast<double>(i) - (1 - slope * all) * beyond * beyond;
  }
  return sigmas;
}

constexpr auto kSchedulers = std::to_array<Scheduler>({
    {"simple", simple_levels},
    {"normal", normal_levels},
    {"sgm_uniform", sgm_uniform_levels},
    {"beta", beta_levels},
    {"linear_quadratic", linear_quadratic_levels, false},
});

}  // namespace

std::span<const Scheduler> schedulers() { return kSchedulers; }

SchedulerConfig SchedulerConfig::read(const Json& config) {
  for (const char* key : {"use_karras_sigmas", "use_exponential_sigmas", "use_beta_sigmas", "thresholding",
                          "invert_sigmas", "stochastic_sampling"}) {
    config[key].require(false);
  }
  SchedulerConfig result{.last_sigma = config["shift_terminal"].number_or(0)};
  if (result.last_sigma < 0 || result.last_sigma >= 1) config["shift_terminal"].refuse("must be from 0 to below 1");
  if (config["use_dynamic_shifting"].boolean_or(false)) {
    result.growth = {
        .tokens = {config["base_image_seq_len"].number_or(256), config["max_image_seq_len"].number_or(4096)},
        .values = {config["base_shift"].number_or(0.5), config["max_shift"].number_or(1.15)},
        .exponential = config["time_shift_type"].string_or("exponential") == "exponential"};
    if (result.growth->tokens[0] >= result.growth->tokens[1])
      config["max_image_seq_len"].refuse("must exceed base_image_seq_len");
  }
  result.training_steps = config["num_train_timesteps"].dimension_or(1000);
  const std::string kind = config["_class_name"].string();
  if (kind == "FlowMatchEulerDiscreteScheduler") {
    result.sampler = "euler";
  } else if (kind == "UniPCMultistepScheduler") {
    if (config["prediction_type"].string_or("epsilon") != "flow_prediction")
      config["prediction_type"].refuse("must be flow_prediction");
    config["solver_type"].require("bh2");
    config["final_sigmas_type"].require("zero");
    for (const char* key : {"use_flow_sigmas", "predict_x0", "lower_order_final"}) {
      config[key].require(true);
    }
    if (config["solver_p"]) config["solver_p"].refuse("is not supported. Set it to null");
    if (config["solver_order"]) result.order = config["solver_order"].integer(1, 3);
    if (const Json steps = config["disable_corrector"]) {
      for (const Json& step : steps.items()) result.uncorrected_steps.push_back(step.integer(0, 1 << 20));
    }
  } else {
    config["_class_name"].refuse(
        concat("is ", quote(kind), ", but must be UniPCMultistepScheduler or FlowMatchEulerDiscreteScheduler"));
  }
  const Json shift = config[result.sampler == "euler" ? "shift" : "flow_shift"];
  result.shift = shift.number_or(1);
  if (result.shift <= 0) shift.refuse("must be positive");
  return result;
}

double SchedulerConfig::Growth::shift_at(int64_t count) const {
  const double counted = std::min(static_cast<double>(count), tokens[1]);
  const double value = std::lerp(values[0], values[1], (counted - tokens[0]) / (tokens[1] - tokens[0]));
  return exponential ? std::exp(value) : value;
}

Schedule Schedule::stretched(const SchedulerConfig& config, int64_t steps) {
  // `signal_at` computes 1 - sigma directly, since a large video's shift leaves it far below sigma's rounding error.
  const auto signal_at = [&](int64_t step) {
    const double even = static_cast<double>(step) / static_cast<double>(steps);
    return even / (even + config.shift * (1 - even));
  };
  const double stretch = config.last_sigma > 0 && steps > 1 ? (1 - config.last_sigma) / signal_at(steps - 1) : 1;
  std::vector<double> sigmas(steps);
  for (int64_t i = 0; i < steps; ++i) sigmas[i] = 1 - signal_at(i) * stretch;
  return through(config, std::move(sigmas));
}

Schedule Schedule::spaced(const SchedulerConfig& config, int64_t steps) {
  const auto scale = static_cast<double>(config.training_steps);
  // Euler's grid ends at a level that is already shifted, and so is shifted twice.
  const double eulers_last = shifted(static_cast<float>(1 / scale), config.shift);
  std::vector<double> sigmas(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const double even =
        config.sampler == "euler" ? linspace_at(1, eulers_last, steps - 1, i) : linspace_at(1, 1 / scale, steps, i);
    sigmas[i] = shifted(even, config.shift);
  }
  return through(config, std::move(sigmas));
}

Schedule Schedule::simple(const SchedulerConfig& config, int64_t steps) {
  return through(config, simple_levels(config.shift, steps));
}

Schedule Schedule::through(const SchedulerConfig& config, std::vector<double> sigmas) {
  // UniPC takes the logarithm of 1 - sigma.
  constexpr double kMargin = 1e-6;
  if (config.sampler == "unipc" && std::abs(sigmas.at(0) - 1) < kMargin) sigmas[0] -= kMargin;
  Schedule schedule;
  for (const double sigma : sigmas) {
    schedule.sigmas.push_back(static_cast<float>(sigma));
    schedule.timesteps.push_back(
        config.sampler == "unipc" ? static_cast<float>(std::trunc(sigma * static_cast<double>(config.training_steps)))
                                  : schedule.sigmas.back() * static_cast<float>(config.training_steps));
  }
  schedule.sigmas.push_back(0);
  return schedule;
}

}  // namespace mutoscope
