#pragma once

#include <deque>
#include <span>
#include <vector>

#include "sampling/schedule.h"

namespace mutoscope {

// Integrates a flow along a schedule, in f32 on the host.
class Solver {
 public:
  Solver(SchedulerConfig config, const Schedule& schedule) : config_(std::move(config)), sigmas_(schedule.sigmas) {}

  // Moves `x` to the next noise level, given the model's velocity at this one.
  void step(std::span<float> x, std::span<const float> velocity);

 private:
  void unipc_step(std::span<float> x, std::span<const float> velocity);
  void unipc_update(size_t from, size_t order, bool corrects, std::span<float> x) const;
  size_t unipc_order(size_t step) const;

  SchedulerConfig config_;
  std::vector<float> sigmas_;
  size_t step_ = 0;
  std::deque<std::vector<float>> clean_;  // UniPC's latest predictions of the clean sample, newest first
  std::vector<float> previous_x_;
};

}  // namespace mutoscope
