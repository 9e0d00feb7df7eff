#include "engine/planner.h"

#include <algorithm>

namespace mutoscope {
namespace {

void add_run(Plan::Network& all, const Plan::Network& run) {
  using Entry = Plan::Network;
  all.flops += run.flops;
  all.traffic_bytes += run.traffic_bytes;
  for (const auto most :
       {&Entry::peak_bytes, &Entry::streamed_bytes, &Entry::tiles, &Entry::host_bytes, &Entry::pinned_bytes})
    all.*most = std::max(all.*most, run.*most);
}

}  // namespace

int64_t f32_bytes(const Shape& shape) { return element_count(shape) * size_of(DType::f32); }

int64_t resident_bytes(Shape latents) {
  constexpr int64_t kLongestWindow = 128;  // No model's own window has more latent frames.
  latents[1] = std::min(latents[1], kLongestWindow);
  return f32_bytes(latents);
}

Planner::Planner(const Networks& target, const Ranks& ranks, const Budget& budget)
    : budget_(budget),
      ops_(std::make_unique<PlanningBackend>(target.ops().backend()), target.ops().type(), target.ops().eight_bit()),
      networks_(target.source(), ops_, {ranks.rank(), ranks.count(), ranks.split()}) {
  plan_.available_bytes = budget.available;
  if (is_on_gpu()) plan_.host_available_bytes = budget.host_available;
  if (!is_on_gpu()) budget_.held += budget.host_held;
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
  // Beside a GPU, the host's buffers lie in another memory. A GPU also holds the next streamed block as it arrives.
  const int64_t beside_gpu = is_on_gpu() ? host_bytes + weights.staging_bytes() : 0;
  const int64_t buffers = is_on_gpu() ? 0 : host_bytes;
  const int64_t staging = is_on_gpu() ? 0 : weights.staging_bytes();
  const int64_t blocks_at_once = is_on_gpu() ? 2 : 1;

  // If a network always streams, its blocks have already been counted as working memory.
  int64_t streamed = weights.streamed_bytes();
  int64_t pinned = 0;
  int64_t peak = loaded + buffers + std::max({streamed > 0 ? working + staging : working, staging, interlude_bytes});
  if (budget_.may_stream && streamed == 0 && peak > room_bytes() && work.flops > 0) {
    int64_t largest = 0;
    for (int64_t block = 0; block < weights.block_count(); ++block)
      largest = std::max(largest, weights.block_bytes(block));
    const int64_t running = std::max(blocks_at_once * largest * 11 / 10 + working + staging, interlude_bytes);
    for (int64_t count = 1; count <= weights.block_count() && peak > target_bytes(); ++count) {
      const int64_t bytes = weights.bytes_if_streamed(count);
      if (const int64_t lower = loaded - bytes + buffers + running; lower < peak)
        std::tie(peak, streamed) = std::pair(lower, bytes);
    }
    // The system can't page pinned memory out, so a quarter of what is free is left to it.
    const int64_t pinnable = budget_.host_available / 4 * 3 - kProgramBytes - budget_.host_held - beside_gpu;
    if (is_on_gpu()) pinned = std::clamp<int64_t>(pinnable, 0, streamed);
  }
  return {{.name = network.name,
           .tensors_used = weights.claimed_count(),
           .tensors_spare = std::ssize(weights.checkpoint().tensors) - weights.claimed_count(),
           .weight_bytes = std::max(loaded, weights.bytes()),
           .peak_bytes = work.flops == 0 ? 0 : peak,
           .flops = work.flops,
           .streamed_bytes = streamed,
           .traffic_bytes = work.traffic,
           .host_bytes = work.flops == 0 ? 0 : beside_gpu + pinned,
           .pinned_bytes = pinned},
          loaded};
}

void Planner::add(const Usage& usage) {
  const auto& [network, loaded] = usage;
  const int64_t whole = kProgramBytes + budget_.held + network.peak_bytes;
  // An encoder may run on several clips in turn, and has one entry for them all.
  const bool runs_again = !plan_.networks.empty() && plan_.networks.back().name == network.name;
  if (runs_again) {
    add_run(plan_.networks.back(), network);
  } else {
    plan_.networks.push_back(network);
  }
  plan_.peak_bytes = std::max(plan_.peak_bytes, whole);
  if (is_on_gpu())
    plan_.host_peak_bytes = std::max(plan_.host_peak_bytes, kProgramBytes + budget_.host_held + network.host_bytes);
  // Weights that had to stream, or frames that had to be tiled, leave no room for others.
  const bool squeezed = loaded > network.peak_bytes || network.tiles > 1;
  peak_without_weights_ = std::max(peak_without_weights_, squeezed ? budget_.available : whole - loaded);
  if (!runs_again) kept_weight_bytes_ += loaded;
}

void Planner::hold_last() {
  budget_.held += plan_.networks.back().peak_bytes;
  budget_.host_held += plan_.networks.back().host_bytes;
}

void Planner::add_host_work(const std::string& name, int64_t bytes) {
  add({{.name = name, .peak_bytes = is_on_gpu() ? 0 : bytes, .host_bytes = is_on_gpu() ? bytes : 0}, 0});
}

}  // namespace mutoscope
