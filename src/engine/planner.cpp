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

// The blocks that stream are loaded for each of their turns, or once if they are pinned.
void count_streaming(Planner::Usage& usage, const WeightSet& weights, double turn_bytes) {
  int64_t block_bytes = 0;
  for (int64_t block = 0; block < weights.block_count(); ++block) block_bytes += weights.block_bytes(block);
  const double turns = turn_bytes / static_cast<double>(block_bytes);
  const Plan::Network& network = usage.network;
  const double share =
      static_cast<double>(network.streamed_bytes - network.pinned_bytes) / static_cast<double>(network.weight_bytes);
  usage.running.add(usage.loading, share * turns);
  usage.loading.add(Workload(usage.loading), -share);
  usage.fetching.add_bytes(Task::Kind::fetch, static_cast<double>(network.pinned_bytes) * turns);
}

}  // namespace

Work Work::operator*(double times) const {
  Work product{.flops = flops * times, .traffic = traffic * times, .turn_bytes = turn_bytes * times};
  product.tasks.add(tasks, times);
  return product;
}

Work& Work::operator+=(const Work& other) {
  flops += other.flops;
  traffic += other.traffic;
  tasks.add(other.tasks);
  turn_bytes += other.turn_bytes;
  return *this;
}

int64_t f32_bytes(const Shape& shape) { return element_count(shape) * size_of(DType::f32); }

int64_t resident_bytes(Shape latents) {
  constexpr int64_t kLongestWindow = 128;  // No model's own window has more latent frames.
  latents[1] = std::min(latents[1], kLongestWindow);
  return f32_bytes(latents);
}

Planner::Planner(const Networks& target, const Ranks& ranks, const Budget& budget)
    : target_(target),
      budget_(budget),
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
  Work work{.tasks = backend().take_work(), .turn_bytes = backend().take_turn_bytes()};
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
  Usage usage{{.name = network.name,
               .tensors_used = weights.claimed_count(),
               .tensors_spare = std::ssize(weights.checkpoint().tensors) - weights.claimed_count(),
               .weight_bytes = std::max(loaded, weights.bytes()),
               .peak_bytes = work.flops == 0 ? 0 : peak,
               .flops = work.flops,
               .streamed_bytes = streamed,
               .traffic_bytes = work.traffic,
               .host_bytes = work.flops == 0 ? 0 : beside_gpu + pinned,
               .pinned_bytes = pinned},
              loaded,
              work.flops == 0 ? 0 : peak - staging * 3 / 4,
              backend().take_loading(),
              work.tasks};
  if (streamed > weights.streamed_bytes()) count_streaming(usage, weights, work.turn_bytes);
  return usage;
}

// Networks that run before the transformer are loaded as they run, and so count as text.
void Planner::add_work(const Usage& usage) {
  const std::string& name = usage.network.name;
  const bool is_loaded_first = is_decoding_ || is_transformer(usage.network);
  Workload& sampling_or_text = is_transformer(usage.network) || name == "upsampler" ? work_.denoise : work_.text;
  Workload& stage = is_decoding_ ? work_.decode : sampling_or_text;
  stage.add(usage.running);
  work_.fetch.add(usage.fetching);
  if (target_.loaded_bytes(name) > 0) return;
  Workload& loading = is_loaded_first ? work_.load : stage;
  loading.add(usage.loading);
  // A network takes over the memory of those before it.
  loading.add_bytes(Task::Kind::touch_memory,
                    static_cast<double>(std::max<int64_t>(usage.touched_bytes - touched_bytes_, 0)));
  touched_bytes_ = std::max(touched_bytes_, usage.touched_bytes);
}

void Planner::add_decoding(double pixels, const std::function<void()>& add_networks) {
  is_decoding_ = true;
  add_networks();
  is_decoding_ = false;
  work_.decode.add_bytes(Task::Kind::write_frames, 3 * pixels);
}

void Planner::add(const Usage& usage) {
  add_work(usage);
  const Plan::Network& network = usage.network;
  const int64_t loaded = usage.loaded_bytes;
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

std::string Planner::numbered(std::string codec) const {
  while (tile_sides_.contains(codec)) codec += '+';
  return codec;
}

std::optional<int64_t> Planner::pinned_side(const std::string& codec) const {
  const auto found = pinned_sides_.find(numbered(codec));
  return found == pinned_sides_.end() ? std::nullopt : std::optional(found->second);
}

void Planner::hold_last() {
  budget_.held += plan_.networks.back().peak_bytes;
  budget_.host_held += plan_.networks.back().host_bytes;
}

void Planner::add_host_work(const std::string& name, int64_t bytes) {
  add({{.name = name, .peak_bytes = is_on_gpu() ? 0 : bytes, .host_bytes = is_on_gpu() ? bytes : 0}, 0});
}

}  // namespace mutoscope
