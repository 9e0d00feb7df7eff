#pragma once

#include "backends/planning.h"
#include "engine/networks.h"
#include "mutoscope/pipeline.h"

namespace mutoscope {

// The program, its libraries and the back end's scratch tiles.
constexpr int64_t kProgramBytes = 96'000'000;

struct Work {
  double flops = 0;
  double traffic = 0;  // bytes sent to other ranks

  Work operator+(const Work& other) const { return {flops + other.flops, traffic + other.traffic}; }
  Work operator*(double times) const { return {flops * times, traffic * times}; }
  Work& operator+=(const Work& other) { return *this = *this + other; }
};

// Works out what a job needs: the job runs its real networks here, on a back end that only counts. On the way, every
// tensor that it would load is checked.
class Planner {
 public:
  struct Budget {
    int64_t available;
    int64_t held;  // of that, by LoRAs and the tokenizer
    bool chosen;   // by the user; otherwise it is what is free, and some is best left to the system
    bool may_stream = true;
  };

  // A network's run, which is not yet part of the plan.
  struct Usage {
    Plan::Network network;
    int64_t loaded_bytes;
  };

  // For the model, the back end and the type of `target`, and one rank of a launch like its own or another.
  Planner(const Networks& target, const Ranks& ranks, const Budget& budget);

  Networks& networks() { return networks_; }
  static void ignore(double /*done*/) {}
  // Since the last call.
  Work take_work();

  // Ends the run of a network, and has as many of its blocks stream as the budget calls for. `host_bytes` is held
  // beside it throughout, and `interlude_bytes` while it rests.
  Usage measure(AnyNetwork& network, const Work& work, int64_t host_bytes, int64_t interlude_bytes = 0);
  bool fits(const Usage& usage) const { return usage.network.peak_bytes <= target_bytes(); }
  void add(const Usage& usage);
  void record(AnyNetwork& network, const Work& work, int64_t host_bytes) { add(measure(network, work, host_bytes)); }
  // The network that was added last stays in memory, with its work, beside all that follow.
  void hold_last() { budget_.held += plan_.networks.back().peak_bytes; }

  const Plan& plan() const { return plan_; }
  // What is left if no network is ever released. It may be negative.
  int64_t spare_bytes() const { return budget_.available - peak_without_weights_ - kept_weight_bytes_; }
  // What is left while a transformer runs, if the other networks have been released. It may be negative too.
  int64_t spare_bytes_beside_transformer() const;

 private:
  PlanningBackend& backend() const { return dynamic_cast<PlanningBackend&>(ops_.backend()); }
  // For one network: what there is, and what to aim for once its work must be cut up.
  int64_t room_bytes() const;
  int64_t target_bytes() const;

  Budget budget_;
  Ops ops_;
  Networks networks_;
  Plan plan_;
  int64_t peak_without_weights_ = 0;
  int64_t kept_weight_bytes_ = 0;
};

inline bool is_transformer(const Plan::Network& network) { return network.name.starts_with("transformer"); }

// Of an f32 tensor.
int64_t f32_bytes(const Shape& shape);

}  // namespace mutoscope
