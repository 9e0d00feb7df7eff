#include "sampling/unipc.h"

#include <algorithm>
#include <cmath>

#include "mutoscope/error.h"

namespace mutoscope {
namespace {

double log_signal_to_noise(double sigma) { return std::log(1 - sigma) - std::log(sigma); }

// The result w solves sum_j nodes[j]^i * w[j] = moments[i], by the Bjorck-Pereyra elimination for Vandermonde systems.
std::vector<double> weights_for(const std::vector<double>& nodes, std::vector<double> moments) {
  const size_t n = nodes.size();
  for (size_t k = 0; k + 1 < n; ++k) {
    for (size_t i = n - 1; i > k; --i) moments[i] -= nodes[k] * moments[i - 1];
  }
  for (size_t k = n - 1; k-- > 0;) {
    for (size_t i = k + 1; i < n; ++i) moments[i] /= nodes[i] - nodes[i - k - 1];
    for (size_t i = k; i + 1 < n; ++i) moments[i] -= moments[i + 1];
  }
  return moments;
}

// The result weights UniPC's differences, with B(h) = expm1(h) (Zhao et al. 2023, arXiv:2302.04867).
std::vector<double> unipc_weights(const std::vector<double>& nodes, double h) {
  if (nodes.size() < 2) return std::vector<double>(nodes.size(), 0.5);
  std::vector<double> moments;
  double phi = std::expm1(-h) / -h - 1;
  double factorial = 1;
  while (moments.size() < nodes.size()) {
    moments.push_back(phi * factorial / std::expm1(-h));
    factorial *= static_cast<double>(moments.size() + 1);
    phi = phi / -h - 1 / factorial;
  }
  return weights_for(nodes, moments);
}

// The order is lower at the start, where there is too little history, and at the end, for stability.
size_t order_at(const SamplerCall& call, size_t step) {
  return std::min({static_cast<size_t>(call.config.order), step + 1, call.schedule.sigmas.size() - 1 - step});
}

// An update takes the previous sample from level `from` to the next level. The corrector also uses the prediction made
// at that next level.
void update(const SamplerCall& call, const SamplerState& state, size_t from, bool corrects) {
  const std::vector<float>& sigmas = call.schedule.sigmas;
  const double start = log_signal_to_noise(sigmas[from]);
  const double sigma = sigmas[from + 1];
  const double h = log_signal_to_noise(sigma) - start;
  const size_t base = corrects ? 1 : 0;  // The prediction made at `from` has this index.

  std::vector<double> nodes;
  std::vector<std::span<const float>> predictions;
  for (size_t back = 1; back < order_at(call, from); ++back) {
    nodes.push_back((log_signal_to_noise(sigmas[from - back]) - start) / h);
    predictions.emplace_back(state.clean[base + back].floats());
  }
  if (corrects) {
    nodes.push_back(1);
    predictions.emplace_back(state.clean.front().floats());
  }

  const std::vector<double> weights = unipc_weights(nodes, h);
  const std::span<const float> first = state.clean[base].floats();
  const std::span<const float> previous_x = state.previous_x.floats();
  const double kept = sigma / sigmas[from];
  const double gained = -(1 - sigma) * std::expm1(-h);
  const std::span<float> x = call.x.floats();
  for (size_t i = 0; i < x.size(); ++i) {
    double clean = first[i];
    for (size_t j = 0; j < nodes.size(); ++j) clean += weights[j] / nodes[j] * (predictions[j][i] - first[i]);
    x[i] = static_cast<float>(kept * previous_x[i] + gained * clean);
  }
}

}  // namespace

// The new prediction first corrects the step that led here, and then predicts the next.
void unipc_step(const SamplerCall& call, SamplerState& state) {
  const size_t step = state.step;
  if (step > 0 && (!state.previous_x || state.clean.size() < std::min<size_t>(step, call.config.order)))
    throw InputError("the saved state lacks the sampler's history. Delete it, and run the job again");
  const std::span<const float> clean = call.denoise(call.x, call.schedule.level(step)).clean;
  state.clean.push_front(Tensor::from(clean, call.x.shape()));
  if (step > 0 && std::ranges::count(call.config.uncorrected_steps, step - 1) == 0) update(call, state, step - 1, true);
  if (std::ssize(state.clean) > call.config.order) state.clean.pop_back();
  state.previous_x = Tensor::from(call.x.floats(), call.x.shape());
  update(call, state, step, false);
}

}  // namespace mutoscope
