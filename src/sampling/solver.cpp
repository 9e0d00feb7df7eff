#include "sampling/solver.h"

#include <algorithm>
#include <cmath>

namespace mutoscope {
namespace {

double log_signal_to_noise(double sigma) { return std::log(1 - sigma) - std::log(sigma); }

// Solves sum_j nodes[j]^i * w[j] = moments[i], by the Bjorck-Pereyra elimination for Vandermonde systems.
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

// The weights of UniPC's differences, with B(h) = expm1(h) (Zhao et al. 2023, arXiv:2302.04867).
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

}  // namespace

void Solver::step(std::span<float> x, std::span<const float> velocity) {
  if (config_.method == Method::unipc) {
    unipc_step(x, velocity);
  } else {
    const float change = sigmas_[step_ + 1] - sigmas_[step_];
    for (size_t i = 0; i < x.size(); ++i) x[i] += change * velocity[i];
  }
  ++step_;
}

// The new prediction first corrects the step that led here, and then predicts the next.
void Solver::unipc_step(std::span<float> x, std::span<const float> velocity) {
  std::vector<float>& clean = clean_.emplace_front(x.size());
  for (size_t i = 0; i < x.size(); ++i) clean[i] = x[i] - sigmas_[step_] * velocity[i];
  if (step_ > 0 && std::ranges::count(config_.uncorrected_steps, step_ - 1) == 0) {
    unipc_update(step_ - 1, unipc_order(step_ - 1), true, x);
  }
  if (std::ssize(clean_) > config_.order) clean_.pop_back();
  previous_x_.assign(x.begin(), x.end());
  unipc_update(step_, unipc_order(step_), false, x);
}

// Takes previous_x_ from level `from` to the next. The corrector also has the prediction made at that next level.
void Solver::unipc_update(size_t from, size_t order, bool corrects, std::span<float> x) const {
  const double start = log_signal_to_noise(sigmas_[from]);
  const double sigma = sigmas_[from + 1];
  const double h = log_signal_to_noise(sigma) - start;
  const size_t base = corrects ? 1 : 0;  // where the prediction made at `from` is

  std::vector<double> nodes;
  std::vector<const std::vector<float>*> predictions;
  for (size_t back = 1; back < order; ++back) {
    nodes.push_back((log_signal_to_noise(sigmas_[from - back]) - start) / h);
    predictions.push_back(&clean_[base + back]);
  }
  if (corrects) {
    nodes.push_back(1);
    predictions.push_back(&clean_.front());
  }
  const std::vector<double> weights = unipc_weights(nodes, h);

  const double kept = sigma / sigmas_[from];
  const double gained = -(1 - sigma) * std::expm1(-h);
  for (size_t i = 0; i < x.size(); ++i) {
    double clean = clean_[base][i];
    for (size_t j = 0; j < nodes.size(); ++j) clean += weights[j] / nodes[j] * ((*predictions[j])[i] - clean_[base][i]);
    x[i] = static_cast<float>(kept * previous_x_[i] + gained * clean);
  }
}

// It is lower at the start, for want of history, and at the end, for stability.
size_t Solver::unipc_order(size_t step) const {
  return std::min({static_cast<size_t>(config_.order), step + 1, sigmas_.size() - 1 - step});
}

}  // namespace mutoscope
