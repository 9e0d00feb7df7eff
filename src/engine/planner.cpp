#include "engine/planner.h"

#include <algorithm>

namespace mutoscope {

int64_t f32_bytes(const Shape& shape) { return element_count(shape) * size_of(DType::f32); }

Planner::Planner(const Networks& target, const Ranks& ranks, const Budget& budget)
    : budget_(budget),
      ops_(std::make_unique<PlanningBackend>(target.ops().backend()), target.ops().type(), target.ops().eight_bit()),
      networks_(target.source(), ops_, {ranks.rank(), ranks.count(), ranks.teams()}) {
  plan_.available_bytes = budget.available;
  networks_.use_transformer(target.transformer());
  ops_.watch(target.ops().stop());
  ops_.use_sparsity(target.ops().sparsity());
}

Work Planner::take_work() {
  Work work;
  for (const auto& [name, tally] : ops_.take_tallies()) work += {tally.flops, tally.traffic};
  return work;
}

int64_t Planner::room_bytes() const { return budget_.available - budget_.held - kProgramBytes; }

// Unless the user chose the budget, an eighth stays free, since streaming reads ahead into the system's cache.
int64_t Planner::target_bytes() const { return room_bytes() - (budget_.chosen ? 0 : budget_.available / 8); }

int64_t Planner::spare_bytes_beside_transformer() const {
  int64_t peak = 0;
  for (const Plan::Network& network : plan_.networks) {
    if (is_transformer(network)) peak = std::max(peak, network.peak_bytes);
  }
  return target_bytes() - peak;
}

Planner::Usage Planner::measure(AnyNetwork& network, const Work& work, int64_t host_bytes, int64_t interlude_bytes) {
  WeightSet& weights = network.weights;
  const int64_t loaded = backend().live_bytes();
  networks_.release();
  weights.release();
  // A tenth more covers the gaps between blocks in the arena, and attention's packed keys.
  const int64_t working = (backend().take_peak_bytes() - loaded) * 11 / 10;
  const int64_t staging = weights.staging_bytes();

  // If a network always streams, its blocks have already been counted as working memory.
  int64_t streamed = weights.streamed_bytes();
  int64_t peak = loaded + host_bytes + std::max({streamed > 0 ? working + staging : working, staging, interlude_bytes});
  if (budget_.may_stream && streamed == 0 && peak > room_bytes() && work.flops > 0) {
    int64_t kept = loaded;
    int64_t largest = 0;
    for (int64_t count = 1; count <= weights.block_count() && peak > target_bytes(); ++count) {
      const int64_t bytes = weights.block_bytes(weights.block_count() - count);
      kept -= bytes;
      largest = std::max(largest, bytes);
      const int64_t lower = kept + host_bytes + std::max(largest * 11 / 10 + working + staging, interlude_bytes);
      if (lower < peak) std::tie(peak, streamed) = std::pair(lower, loaded - kept);
    }
  }
  return {{.name = network.name,
           .tensors_used = weights.claimed_count(),
           .tensors_spare = std::ssize(weights.checkpoint().tensors) - weights.claimed_count(),
           .weight_bytes = std::max(loaded, weights.bytes()),
           .peak_bytes = work.flops == 0 ? 0 : peak,
           .flops = work.flops,
           .streamed_bytes = streamed,
           .traffic_bytes = work.traffic},
          loaded};
}

void Planner::add(const Usage& usage) {
  const auto& [network, loaded] = usage;
  const int64_t whole = kProgramBytes + budget_.held + network.peak_bytes;
  plan_.networks.push_back(network);
  plan_.peak_bytes = std::max(plan_.peak_bytes, whole);
  // Weights that had to stream, or frames that had to be tiled, leave no room for others.
  const bool squeezed = loaded > network.peak_bytes || network.tiles > 1;
  peak_without_weights_ = std::max(peak_without_weights_, squeezed ? budget_.available : whole - loaded);
  kept_weight_bytes_ += loaded;
}

}  // namespace mutoscope
