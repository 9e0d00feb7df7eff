#include "sampling/samplers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>
#include "sampling/unipc.h"

namespace mutoscope {
namespace {

// A Step goes from the noise level `sigma` to `next`, and holds the model's prediction at its start.
struct Step {
  Step(const SamplerCall& call, const SamplerState& state)
      : x(call.x.floats()),
        sigma(call.schedule.sigmas[state.step]),
        next(call.schedule.sigmas[state.step + 1]),
        prediction(call.denoise(call.x, call.schedule.level(state.step))) {}

  // The step to 0 gives the predicted clean sample. `finishes` takes that step if it is due, and returns true if so.
  bool finishes() const {
    if (next == 0) std::ranges::copy(prediction.clean, x.begin());
    return next == 0;
  }

  std::span<float> x;
  float sigma;
  float next;
  Prediction prediction;
};

void euler_step(const SamplerCall& call, SamplerState& state) {
  const Step step(call, state);
  for (size_t i = 0; i < step.x.size(); ++i) step.x[i] += (step.next - step.sigma) * step.prediction.velocity[i];
}

// The ancestral sampler takes an Euler step to a level below the next, and adds noise to get back up.
void euler_ancestral_step(const SamplerCall& call, SamplerState& state) {
  const Step step(call, state);
  if (step.finishes()) return;
  const double sigma = step.sigma;
  const double next = step.next;
  const double down = std::max(next * (1 + (next / sigma - 1) * call.config.eta), 0.0);
  const double signal = (1 - next) / (1 - down);
  const double added = std::sqrt(std::max(next * next - signal * signal * down * down, 0.0));
  const Tensor noise = call.draw_noise();
  for (size_t i = 0; const float fresh : noise.floats()) {
    const double lower = down / sigma * step.x[i] + (1 - down / sigma) * step.prediction.clean[i];
    step.x[i++] = static_cast<float>(signal * lower + added * fresh);
  }
}

// LCM predicts the clean sample, and adds fresh noise to that prediction.
void lcm_step(const SamplerCall& call, SamplerState& state) {
  const Step step(call, state);
  if (step.finishes()) return;
  const Tensor noise = call.draw_noise();
  std::ranges::transform(step.prediction.clean, noise.floats(), step.x.begin(),
                         [next = step.next](float clean, float fresh) { return (1 - next) * clean + next * fresh; });
}

// The update is an Euler step, plus the slope of the clean prediction over -ln(sigma) times `weight(h, ratio)`. `ratio`
// is the next noise level over the current one, and h is -ln(ratio).
void second_order_step(const SamplerCall& call, SamplerState& state, double (*weight)(double h, double ratio)) {
  const Step step(call, state);
  if (step.finishes()) return;
  const std::span<const float> clean = step.prediction.clean;
  const double ratio = double{step.next} / step.sigma;
  const bool has_history = !state.clean.empty();
  const std::span<const float> previous = has_history ? state.clean[0].floats() : clean;
  const double previous_h = has_history ? std::log(double{call.schedule.sigmas[state.step - 1]} / step.sigma) : 1;
  const double gain = weight(-std::log(ratio), ratio) / previous_h;
  for (size_t i = 0; i < step.x.size(); ++i) {
    const double change = has_history ? double{clean[i]} - previous[i] : 0;
    step.x[i] = static_cast<float>(ratio * step.x[i] + (1 - ratio) * clean[i] + gain * change);
  }
  state.clean.assign(1, Tensor::from(clean, call.x.shape()));
}

// The weight follows Zhang et al. 2023, arXiv:2308.02157.
void res_multistep_step(const SamplerCall& call, SamplerState& state) {
  second_order_step(call, state, [](double h, double ratio) { return h - 1 + ratio; });
}

// The weight follows Lu et al. 2022, arXiv:2211.01095.
void dpm_2m_step(const SamplerCall& call, SamplerState& state) {
  second_order_step(call, state, [](double h, double ratio) { return h * (1 - ratio) / 2; });
}

// ComfyUI's uni_pc is another solver, but people who type that name mean UniPC.
constexpr auto kSamplers = std::to_array<Sampler>({
    {"unipc", "uni_pc", unipc_step},
    {"euler", "", euler_step},
    {"euler_a", "euler_ancestral", euler_ancestral_step, true},
    {"lcm", "", lcm_step},
    {"res_multistep", "", res_multistep_step},
    {"dpm++2m", "dpmpp_2m", dpm_2m_step},
});

}  // namespace

std::span<const Sampler> samplers() { return kSamplers; }

const Sampler& sampler_named(std::string_view name) {
  const auto* found = std::ranges::find(kSamplers, name, &Sampler::name);
  if (found == kSamplers.end()) throw std::invalid_argument("there is no such sampler");
  return *found;
}

}  // namespace mutoscope
