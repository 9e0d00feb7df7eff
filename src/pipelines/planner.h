#pragma once

#include "backends/planning.h"
#include "mutoscope/pipeline.h"
#include "pipelines/job.h"
#include "pipelines/networks.h"

namespace mutoscope {

// Works out what a job needs by running the real networks on a back end that only counts. On the way, it checks every
// tensor that the job would load.
class Planner {
 public:
  // For the back end and the type of `target`.
  Planner(const ModelFolder& model, const Ops& target);

  void add_sampling(Job job);
  // `latents` is [channels, frames, height, width].
  void add_decoding(const Shape& latents);

  // Without `available_bytes`.
  const Plan& plan() const { return plan_; }
  // The peak if no network were released.
  int64_t resident_bytes() const { return peak_without_weights_ + kept_weight_bytes_; }

 private:
  PlanningBackend& backend() const { return dynamic_cast<PlanningBackend&>(ops_.backend()); }
  double take_flops();
  void record(std::string name, const WeightSet& weights, double flops, int64_t host_bytes);

  const ModelFolder& model_;
  Ops ops_;
  Networks networks_;
  Plan plan_;
  int64_t peak_without_weights_ = 0;
  int64_t kept_weight_bytes_ = 0;
};

}  // namespace mutoscope
