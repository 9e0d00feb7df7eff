#include "engine/estimate.h"

#include <algorithm>

#include "backends/timing/rates.h"
#include "platform/machine.h"

namespace mutoscope {
namespace {

// Each stage's time is shown, so a short stage is weighted until its main tasks get trials too.
Workload work_to_time(const JobWork& work, const Rates& rates) {
  constexpr double kLeastShareOfStage = 0.02;
  const double least = kLeastShareOfStage * rates.seconds(work.denoise);
  Workload all;
  for (const Workload* stage : {&work.load, &work.text, &work.denoise, &work.fetch, &work.decode}) {
    if (const double seconds = rates.seconds(*stage); seconds > 0) all.add(*stage, std::max(least / seconds, 1.0));
  }
  return all;
}

// Streamed weights come from the disk only on their first turn, if the system's cache has room for them beside the job.
Workload with_cached_reads(Workload denoise, const Plan& plan) {
  int64_t streamed = 0;
  for (const Plan::Network& network : plan.networks) {
    if (network.name.starts_with("transformer")) streamed += network.streamed_bytes - network.pinned_bytes;
  }
  const int64_t held = plan.host_peak_bytes > 0 ? plan.host_peak_bytes : plan.peak_bytes;
  const auto reads = denoise.units().find(Task::of_bytes(Task::Kind::read_file));
  if (reads != denoise.units().end() && held + streamed <= available_memory())
    denoise.add_bytes(Task::Kind::read_file, std::min(static_cast<double>(streamed) - reads->second, 0.0));
  return denoise;
}

}  // namespace

bool is_too_small_to_time(const Plan& plan) {
  constexpr int64_t kLeastWeightBytes = 50'000'000;
  return std::ranges::all_of(plan.networks,
                             [](const Plan::Network& network) { return network.weight_bytes < kLeastWeightBytes; });
}

Report::Seconds estimate_seconds(const Plan& plan, const JobWork& work, Backend& backend,
                                 std::span<const std::string> files) {
  Rates rates(backend, std::min(plan.available_bytes, backend.available_bytes()) / 4);
  if (!is_too_small_to_time(plan)) {
    rates.measure_first_use(files);
    rates.measure(work_to_time(work, rates), cache_folder());
  }
  return {.load = rates.seconds(work.load),
          .text = rates.seconds(work.text),
          .denoise = std::max(rates.seconds(with_cached_reads(work.denoise, plan)), rates.seconds(work.fetch)),
          .decode = rates.seconds(work.decode)};
}

}  // namespace mutoscope
